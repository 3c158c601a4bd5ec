-- What every transition shares. script.py joins the files into one script, which runs a batch of transitions
-- (ops/) on top of modules (lib/NAME.lua is the table Name).
-- docs/storage.md lists the keys and the records' fields.
--
-- ARGV[1] is the caller's settings. Times are milliseconds on Redis's clock. Whatever a user or a vendor
-- wrote is opaque bytes here; only toolq's own records are decoded.

local FORMAT = 1

local redis_call, encode, decode, concat = redis.call, cjson.encode, cjson.decode, table.concat
local settings = decode(ARGV[1])
local P = settings.prefix
local clock = redis_call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local NOW = tostring(now)

local stored = redis_call('HMGET', P .. 'meta', 'format', 'ticket', 'on_end', 'on_attention')
if not stored[1] then
  redis_call('HSET', P .. 'meta', 'format', FORMAT)
elseif tonumber(stored[1]) > FORMAT then
  return redis.error_reply('FORMAT ' .. stored[1] .. ' ' .. FORMAT)
end
local workers_have = {on_end = stored[3] == '1', on_attention = stored[4] == '1'}

-- Tickets give runs and waiting jobs one order of arrival.
local last_ticket = tonumber(stored[2]) or 0
local function ticket()
  last_ticket = last_ticket + 1
  Buffer.hash(P .. 'meta').ticket = last_ticket
  return last_ticket
end

-- What an operator should hear of. The calling process logs it.
local notices = {}
local function notice(what, id, detail)
  notices[#notices + 1] = {what, id, detail or ''}
end

local function optional(argument)
  return argument ~= '' and argument or nil
end

-- For a decision that is not naturally idempotent: a replay of `token` gives the first answer.
local function once(token, decide)
  local key = P .. 'reply:' .. token
  local answer = redis_call('GET', key)
  if not answer then
    answer = decide()
    redis_call('SET', key, answer, 'PX', 600000)
  end
  return answer
end
