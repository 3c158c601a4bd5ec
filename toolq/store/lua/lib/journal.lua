-- Redis does not undo a script that fails, so this does. A write notes its inverse, and what has no inverse
-- (an expiry, a push to a listener, freeing a key) waits until the batch has succeeded.

local inverses, expiries, has_kept_expiry, afterwards, suspect
each_batch(function() inverses, expiries, has_kept_expiry, afterwards, suspect = {}, {}, {}, {}, nil end)

local function undo_with(...) inverses[#inverses + 1] = {...} end

local function whole(number) return string.format('%.0f', number) end  -- tostring would write 1e+14

local function every(step, first, ...)
  local arguments, picked = {...}, {}
  for i = first, #arguments, step do picked[#picked + 1] = arguments[i] end
  return picked
end

local function keep_fields(key, fields)
  for i, value in ipairs(redis_call('HMGET', key, unpack(fields))) do
    if value then undo_with('HSET', key, fields[i], value) else undo_with('HDEL', key, fields[i]) end
  end
end

local function keep_scores(key, members)
  for i, score in ipairs(redis_call('ZMSCORE', key, unpack(members))) do
    if score then undo_with('ZADD', key, score, members[i]) else undo_with('ZREM', key, members[i]) end
  end
end

-- A key that is overwritten or emptied loses its expiry. Inverses run last to first, so this one follows the rest.
local LOSES_EXPIRY = {SET = true, HDEL = true, ZREM = true, SREM = true, LPOP = true, RPOP = true}

local function keep_expiry(key)
  has_kept_expiry[key] = true
  local moment = redis_call('PEXPIRETIME', key)
  if moment > 0 then undo_with('PEXPIREAT', key, whole(moment)) end
end

function Journal.write(command, key, ...)
  local first = ...
  if LOSES_EXPIRY[command] and not has_kept_expiry[key] then keep_expiry(key) end
  if command == 'HSET' or command == 'HINCRBY' then
    keep_fields(key, every(2, 1, ...))
  elseif command == 'HDEL' then
    keep_fields(key, {...})
  elseif command == 'ZADD' then
    keep_scores(key, every(2, 2, ...))
  elseif command == 'ZREM' then
    keep_scores(key, {...})
  elseif command == 'SET' then
    local before = redis_call('GET', key)
    if before then undo_with('SET', key, before) else undo_with('DEL', key) end
  elseif command == 'LSET' then
    undo_with('LSET', key, first, redis_call('LINDEX', key, first))
  end
  local result = redis_call(command, key, ...)
  if command == 'RPUSH' or command == 'LPUSH' then
    undo_with(command:sub(1, 1) .. 'POP', key, select('#', ...))
  elseif (command == 'RPOP' or command == 'LPOP') and result then
    undo_with(command:sub(1, 1) .. 'PUSH', key, result)
  elseif command == 'LINSERT' then
    undo_with('LREM', key, 1, (select(3, ...)))
  elseif command == 'RENAME' then
    undo_with('RENAME', first, key)
  elseif (command == 'SADD' or command == 'SREM') and result == 1 then
    undo_with(command == 'SADD' and 'SREM' or 'SADD', key, first)
  end
  return result
end

function Journal.delete(key)
  expiries[key] = nil
  if redis_call('EXISTS', key) == 0 then return end
  local bin = P .. 'bin:' .. #afterwards
  redis_call('RENAME', key, bin)
  undo_with('RENAME', bin, key)
  afterwards[#afterwards + 1] = {'UNLINK', bin}
end

-- At `moment`, or never if that is false.
function Journal.expire(key, moment) expiries[key] = moment end

function Journal.publish(inbox, message)
  afterwards[#afterwards + 1] = {settings.publish or 'PUBLISH', P .. 'inbox:' .. inbox, message}
end

function Journal.remove_afterwards(list, item) afterwards[#afterwards + 1] = {'LREM', list, -1, item} end

function Journal.commit()
  for key, moment in pairs(expiries) do
    if moment then redis_call('PEXPIREAT', key, whole(moment - now + wall)) else redis_call('PERSIST', key) end
  end
  for _, command in ipairs(afterwards) do redis_call(unpack(command)) end
end

-- Upkeep names what it is working on. If that faults it is put off, so that it cannot hold up all the rest.
function Journal.suspect(key, member) suspect = key and {key, member} end

function Journal.roll_back()
  for i = #inverses, 1, -1 do redis_call(unpack(inverses[i])) end
  if suspect then redis_call('ZADD', suspect[1], 'XX', now + 6 * settings.lease, suspect[2]) end
end
