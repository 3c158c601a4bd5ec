-- Writes are gathered, and sent as one command a key when the batch ends.
-- Code that reads a buffered key from Redis calls Buffer.flush() first.

local hashes, sorted_sets, messages = {}, {}, {}

local function entry(buffers, key)
  local found = buffers[key]
  if not found then
    found = {}
    buffers[key] = found
  end
  return found
end

-- Assign to the returned table: a value to set, false to remove.
function Buffer.hash(key) return entry(hashes, key) end
function Buffer.zset(key) return entry(sorted_sets, key) end

function Buffer.message(list, envelope)
  local pending = entry(messages, list)
  pending[#pending + 1] = envelope
end

-- In pieces, since Lua's stack bounds a call's arguments.
local function send(command, key, items)
  for first = 1, #items, 2000 do
    redis_call(command, key, unpack(items, first, math.min(first + 1999, #items)))
  end
end
Buffer.send = send

local function write(buffers, add, remove, value_first)
  for key, changes in pairs(buffers) do
    local added, removed, n = {}, {}, 0
    for name, value in pairs(changes) do
      if not value then
        removed[#removed + 1] = name
      elseif value_first then
        added[n + 1], added[n + 2], n = value, name, n + 2
      else
        added[n + 1], added[n + 2], n = name, value, n + 2
      end
    end
    send(remove, key, removed)
    send(add, key, added)
  end
end

function Buffer.flush()
  Records.save_changes()
  write(hashes, 'HSET', 'HDEL', false)
  write(sorted_sets, 'ZADD', 'ZREM', true)
  for list, envelopes in pairs(messages) do send('LPUSH', list, envelopes) end
  hashes, sorted_sets, messages = {}, {}, {}
  Events.flush()
end

function Buffer.read(key, field)
  local pending = hashes[key]
  if pending and pending[field] ~= nil then return pending[field] end
  return redis_call('HGET', key, field)
end
