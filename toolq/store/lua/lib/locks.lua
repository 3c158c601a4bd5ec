-- A tool whose call ended unknown is locked in that conversation, because a model's next move is to try again.
-- The lock lifts when the model has been told how the call was resolved.

local function key(run) return P .. 'locks:' .. run.scope end

function Locks.add(call)
  call.run.has_locks = true
  redis_call('HSET', key(call.run), call.id, encode({tool = call.tool}))
end

function Locks.resolve(call, result)
  local run = call.run
  if tonumber(call.name:match('^%d+')) > (run.told or 0) then
    redis_call('HDEL', key(run), call.id)  -- the model never heard "unknown", and will read the real result
  else
    redis_call('HSET', key(run), call.id, encode({tool = call.tool, resolution = Wording.resolution(call, result)}))
  end
end

-- Returns the answer for each of these new calls whose tool is locked, and lifts the locks that it explains.
function Locks.answers(run, calls)
  if not (run.has_locks or run.conversation) then return nil end
  local fields = redis_call('HGETALL', key(run))
  if #fields == 0 then return nil end
  local by_tool, answers = {}, {}
  for i = 1, #fields, 2 do
    local lock = decode(fields[i + 1])
    local found = by_tool[lock.tool] or {ids = {}, resolutions = {}}
    by_tool[lock.tool] = found
    found.ids[#found.ids + 1] = fields[i]
    found.resolutions[#found.resolutions + 1] = lock.resolution
  end
  for _, call in ipairs(calls) do
    local found = not call.joined and by_tool[call.tool]
    if found and #found.resolutions < #found.ids then
      answers[call] = Wording.locked(call.tool)
    elseif found then
      answers[call] = Wording.resolutions(call.tool, found.resolutions)
      Buffer.send('HDEL', key(run), found.ids)
    end
  end
  return answers
end
