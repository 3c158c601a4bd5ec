-- A tool whose call ended unknown is locked in that conversation, because a model's next move is to try again.
-- The lock lifts when the model has been told how the call was resolved.

local RESOLUTIONS_AT_ONCE = 10  -- so that none is cut from what the model reads; the rest wait for its next call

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
  local fields = redis_call('HGETALL', key(run))
  if #fields == 0 then return nil end
  local by_tool, answers = {}, {}
  for i = 1, #fields, 2 do
    local lock = decode(fields[i + 1])
    local found = by_tool[lock.tool] or {ids = {}, resolutions = {}}
    by_tool[lock.tool] = found
    if not lock.resolution then
      found.is_open = true
    elseif #found.ids < RESOLUTIONS_AT_ONCE then
      found.ids[#found.ids + 1], found.resolutions[#found.ids + 1] = fields[i], lock.resolution
    end
  end
  for _, call in ipairs(calls) do
    local found = not call.joined and by_tool[call.tool]
    if found and found.is_open then
      answers[call] = Wording.locked(call.tool)
    elseif found and found.is_told then
      answers[call] = Wording.not_run('read the result of the first ' .. call.tool .. ' call of this turn')
    elseif found then
      answers[call], found.is_told = Wording.resolutions(call.tool, found.resolutions), true
      Buffer.send('HDEL', key(run), found.ids)
    end
  end
  return answers
end
