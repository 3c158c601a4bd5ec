-- Writes are gathered, and sent as one command a key when the batch ends.
-- Code that reads a buffered key from Redis calls Buffer.flush(write) first.

local hashes, sorted_sets, prepended, appended, is_used
each_batch(function() hashes, sorted_sets, prepended, appended, is_used = {}, {}, {}, {}, false end)

local function entry(buffers, key)
  local found = buffers[key]
  if not found then
    found = {}
    buffers[key], is_used = found, true
  end
  return found
end

-- Assign to the returned table: a value to set, false to remove.
function Buffer.hash(key) return entry(hashes, key) end
function Buffer.zset(key) return entry(sorted_sets, key) end

function Buffer.prepend(key, item) table.insert(entry(prepended, key), item) end
function Buffer.append(key, item) table.insert(entry(appended, key), item) end

function Buffer.is_used() return is_used end

-- In pieces, since Lua's stack bounds a call's arguments.
local function send(run, command, key, items)
  for first = 1, #items, 2000 do run(command, key, unpack(items, first, math.min(first + 1999, #items))) end
end

local function send_changes(run, buffers, add, remove, value_first)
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
    send(run, remove, key, removed)
    send(run, add, key, added)
  end
end

-- `run` is `write`, until the batch has succeeded and nothing can need undoing.
function Buffer.flush(run)
  send_changes(run, hashes, 'HSET', 'HDEL', false)
  send_changes(run, sorted_sets, 'ZADD', 'ZREM', true)
  for key, items in pairs(prepended) do send(run, 'LPUSH', key, items) end
  for key, items in pairs(appended) do send(run, 'RPUSH', key, items) end
  hashes, sorted_sets, prepended, appended = {}, {}, {}, {}
end

-- A field's new value, false if it is to be removed, or nil if Redis has it.
function Buffer.pending(key, field)
  local changes = hashes[key]
  return changes and changes[field]
end

function Buffer.length(list)
  if appended[list] then Buffer.flush(write) end
  return redis_call('LLEN', list)
end

-- For a key that is about to be deleted.
function Buffer.forget(key) hashes[key], appended[key] = nil, nil end
