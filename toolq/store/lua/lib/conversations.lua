-- Runs that share a history take turns. A run with no conversation has a history of its own.
--
-- Only an orchestrator can write a vendor's messages, so a run that ends between turns leaves what the
-- model has yet to read in the *owed* list, and the next turn of any run appends that first.

local function key(name) return P .. 'conversation:' .. name end
local function line(name) return P .. 'line:' .. name end

function Conversations.keys(name)
  local scope = 'c:' .. name
  return {key(name), P .. 'history:' .. scope, P .. 'owed:' .. scope, P .. 'locks:' .. scope}
end

function Conversations.get(name)
  local fields, conversation = redis_call('HGETALL', key(name)), {}
  for i = 1, #fields, 2 do conversation[fields[i]] = fields[i + 1] end
  return #fields > 0 and conversation or nil
end

-- A conversation expires whole, counted from when the last of its runs began to expire.
function Conversations.retain(run)
  if redis_call('HINCRBY', key(run.conversation), 'live', 1) > 1 then return end
  for _, name in ipairs(Conversations.keys(run.conversation)) do redis_call('PERSIST', name) end
end

function Conversations.release(run)
  local record = key(run.conversation)
  -- Never before one of its runs, whose prompt and results point into the history, even if retention was cut.
  local expires = tostring(math.max(run.expires, tonumber(redis_call('HGET', record, 'expires')) or 0))
  redis_call('HSET', record, 'expires', expires)
  if redis_call('HINCRBY', record, 'live', -1) > 0 then return end
  for _, name in ipairs(Conversations.keys(run.conversation)) do redis_call('PEXPIREAT', name, expires) end
end

function Conversations.owe(run)
  local items = Turns.results(run, {})
  -- An interrupted message is context for the next one. A cancelled or failed one must not be acted on later.
  if run.turn == 0 and run.reason == 'interrupted' then items = {'prompt', '', Records.get(run, 'prompt')} end
  run.width = nil
  if #items == 0 then return end
  run.owes = true
  Buffer.send('RPUSH', P .. 'owed:' .. run.scope, items)
end

function Conversations.activate(run)
  local name = key(run.conversation)
  redis_call('HSET', name, 'active', run.id, 'last', run.id)
  if run.external then return Runs.begin(run) end
  -- Signed reasoning is bound to the prompt and tools. Entries before `rebased` are sent without it.
  if redis_call('HGET', name, 'prefix') ~= run.prefix then
    redis_call('HSET', name, 'prefix', run.prefix, 'rebased', redis_call('LLEN', P .. 'history:' .. run.scope))
  end
  run.rebased = tonumber(redis_call('HGET', name, 'rebased'))
  Runs.begin(run)
end

function Conversations.hand_on(run)
  local name = run.conversation
  if redis_call('HGET', key(name), 'active') ~= run.id then return end
  redis_call('HDEL', key(name), 'active')
  while true do
    local id = redis_call('LPOP', line(name))
    if not id then return end
    local waiting = Records.run(id)
    if waiting then
      waiting.in_line = nil
      if waiting.state == 'queued' then return Conversations.activate(waiting) end
      Runs.close(waiting)  -- interrupted in line; it closes here so that its prompt is owed in order
    end
  end
end

function Conversations.leave_line(run)
  redis_call('LREM', line(run.conversation), 1, run.id)
  run.in_line = nil
end

function Conversations.enter(run, interrupt)
  local name = run.conversation
  redis_call('HSET', key(name), 'tenant', run.tenant or '')
  if run.format then redis_call('HSET', key(name), 'format', run.format) end
  Conversations.retain(run)
  local active = redis_call('HGET', key(name), 'active')
  active = active and Records.run(active)
  if not active then return Conversations.activate(run) end
  local ahead = interrupt and redis_call('LRANGE', line(name), 0, -1)
  run.in_line = true
  redis_call('RPUSH', line(name), run.id)
  Events.add(run, 'run.waiting', '', '"for":"conversation"')
  if not ahead then return end
  ahead[#ahead + 1] = active.id  -- last, or its end would start the next in line
  for _, id in ipairs(ahead) do
    local earlier = Records.run(id)
    if earlier and not earlier.ended then Runs.finish(earlier, 'cancelled', 'interrupted') end
  end
end
