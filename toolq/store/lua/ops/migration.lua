-- From format 1 to 2, while nothing else runs. Histories, events, pins, prompts, arguments, results, runs' indexes,
-- queues, timers and limits are the same in both.
--
-- A step converts some runs, or later some batches' ledgers, and stores how far it got in `migrating`, in one
-- transition. Only Python can put a digest under the store's secret, so a step is walked twice:
-- `plan_migration` collects its digests, and `migrate` is given them back. A key that still matters is made anew
-- from its call's arguments, since 7.0 and 7, say, were two keys in format 1.

local META, RULES = P .. 'meta', P .. 'rules'
local pins, effort_left  -- of this step, in records
each_batch(function() pins, effort_left = {}, nil end)

local function weigh(bytes)
  effort_left = effort_left - #(bytes or '') / 8192
  return bytes
end

-- Records. `put` stores a payload under a field of the run's hash.

local function convert_error(record, name, put)
  if not record.error then return end
  put('n:' .. name, encode({record.error, ''}))
  record.cause, record.error = 'reported', nil
end

local function convert_run(run, memo, request, put)
  convert_error(run, 'run', put)
  local usage = memo and memo:match('^{"usage":(%b[])')
  run.usage, run.request, run.has_notices, run.has_large = usage and decode(usage), request, run.has_locks, true
  run.unpriced = run.agent and true
  run.digest, run.has_locks, run.told, run.watchers, run.heard = nil, nil, nil, nil, nil
end

local function convert_decision(call, field, decision, put)
  if not decision then return end
  put(field .. ':' .. call.name, encode({by = decision.by, reason = decision.reason}))
  call[field] = {action = decision.action, at = decision.at}
end

local function convert_job(job, key, put)
  job.kind = job.hook and 'hook' or job.tool and 'call' or 'turn'
  convert_error(job, job.name, put)
  convert_decision(job, 'approval', job.decision, put)
  convert_decision(job, 'resolution', job.resolution, put)
  if job.doubt then
    job.doubt.checked, job.doubt.worker = job.asked, nil
    job.doubt.started_a_job = job.doubt.started_a_job or job.gives_up and true
  end
  -- An operator, or `reconcile`, has said that it did not happen.
  job.cleared = job.resolution and job.resolution.action == 'retried'
    or job.checks and not (job.doubt or job.ended) or nil
  -- It now follows only until the call before it has let it go.
  job.follows = job.follows and (job.wait == 'earlier_call' or job.wait == 'key' and not job.in_line) or nil
  job.counted = job.tool and job.ended and job.state ~= 'succeeded' and {state = job.state, at = job.ended} or nil
  job.key, job.given_up = key, job.former and {[job.former] = true}
  job.decision, job.asked, job.former = nil, nil, nil
end

-- What a hook that has yet to run is about: lines of JSON then, and a view now.
local function convert_snapshot(hook)
  local snapshot, fields = weigh(Records.get(hook.run, 's:' .. hook.name)), {}
  local function put(field, bytes) fields[field] = bytes ~= '' and {copy = bytes} or nil end
  local function get(_, field) return fields[field] end
  local lines = {snapshot:match('^' .. ('([^\n]*)\n'):rep(hook.hook == '@on_end' and 4 or 5) .. '(.*)$')}
  if hook.hook == '@on_end' then
    local run = decode(lines[1])
    convert_run(run, lines[2], '', put)
    for i, field in ipairs({'answer', 'context', 'title'}) do put(field, lines[2 + i]) end
    return {run = Views.run(run, get)}
  end
  local id = decode(lines[1]).id
  local call = setmetatable(decode(lines[2]), {__index = {run = hook.run, id = id, name = id:match('%d+:%d+$')}})
  convert_job(call, nil, put)
  for i, prefix in ipairs({'r:', 'l:', 'g:', 'a:'}) do put(prefix .. call.name, lines[2 + i]) end
  return {call = Views.call(call, get)}
end

-- Jobs and runs, with the keys that they are filed under.

local function put_in(run) return function(field, bytes) Records.set(run, field, bytes) end end

local function move_in_line(call, old_key)
  local old_line = P .. 'key:' .. old_key
  local place = redis_call('ZSCORE', old_line, call.id)
  write('ZREM', old_line, call.id)
  if call.wait == 'key' then Agenda.add('next_in_key', call.key) end  -- it may be the first of its new line
  if not call.ended then return write('ZADD', P .. 'keyed:' .. call.key, place or call.ticket, call.id) end
  -- It is unknown, and now keeps others off its key by being in doubt.
  Jobs.set_timer('j' .. call.id, nil)
  call.in_line, call.wakes = nil, nil
  Agenda.add('next_in_key', call.key)
end

-- A frozen worker that the store had given up on can no longer report, but may yet act.
local function remember_straggler(call, worker)
  if redis_call('PUBSUB', 'NUMSUB', P .. 'inbox:' .. worker)[2] == 0 then return end
  if call.key then Keys.hold({key = call.key, token = call.doubt.token, id = call.id}) end
  Stragglers.remember(call, call.doubt.token, worker, {key = call.key})
end

local function migrate_job(job, key)
  local run, old_key, worker = job.run, job.key, job.doubt and job.doubt.running and job.doubt.worker
  local decision = job.resolution and job.resolution.by ~= 'webhook' and job.resolution or job.decision
  convert_job(job, key, put_in(run))
  Records.changed(job)
  if job.hook and job.state ~= 'done' then Records.set(run, 's:' .. job.name, Views.freeze(convert_snapshot(job))) end
  if job.early then
    Records.set(run, 'e:' .. job.name, cmsgpack.pack({value = weigh(Records.get(run, 'e:' .. job.name))}))
  end
  if run.batch and job.kind == 'call' and job.ended then Batches.note_call(job) end
  if job.kind == 'call' and job.ended and job.effect ~= 'read' then Ledger.note_migrated(job) end
  if job.in_line then move_in_line(job, old_key) end
  if job.doubt or job.unresolved or job.cleared and not job.ended then
    Repeats.file_doubt(job)
    if key then Agenda.add('recheck_key', key) end
  end
  if worker then remember_straggler(job, worker) end
  if decision then write('ZADD', P .. 'decided', decision.at, job.id) end
  return true
end

local function move_owed(_, old, new)
  local answer = {state = write('LPOP', old)}
  answer.vendor_id = write('LPOP', old)
  answer.value = {copy = weigh(write('LPOP', old))}
  write('RPUSH', new, Views.freeze(answer))
end

-- Only "it did happen" is kept. An open lock is now its call's doubt, and "it did not" needs no notice.
local function move_lock(run, old)
  local id, raw = unpack(redis_call('HRANDFIELD', old, 1, 'WITHVALUES'))
  local lock = decode(raw)
  write('HDEL', old, id)
  local vendor_id, result = (lock.resolution or ''):match('^Call (.-) succeeded, with the result: (.*)$')
  if vendor_id and not vendor_id:find(' did not take effect: ', 1, true) then
    Notices.file(run, id, lock.tool, vendor_id, 't' .. encode(result))
  end
end

-- The first run of a conversation takes these along. Returns whether all of it has been moved.
local function move(run, old_name, new_name, move_one)
  local old, new = P .. old_name .. run.scope, P .. new_name .. run.scope
  local expires = redis_call('PEXPIRETIME', old)
  if expires == -2 then return true end
  Journal.expire(new, expires > 0 and expires - wall + now)
  repeat
    move_one(run, old, new)
    effort_left = effort_left - 1
    if redis_call('EXISTS', old) == 0 then return true end
  until effort_left <= 0
  return false
end

local function take_from_pin(run)
  pins[run.pin] = pins[run.pin] or decode(weigh(redis_call('HGET', P .. 'pins', run.pin)) or '{"model":""}')
  local agent = pins[run.pin]
  run.model = agent.model
  -- A forced choice now adds to the system prompt, to which Anthropic's signed reasoning is bound.
  if run.format ~= 'anthropic' or agent.tool_choice == 'auto' or agent.tool_choice == 'none' then return end
  run.rebased = redis_call('LLEN', P .. 'history:' .. run.scope)
  if run.conversation then write('HDEL', P .. 'conversation:' .. run.conversation, 'prefix') end
end

local function conceal_prefix(run, prefix)
  local conversation = P .. 'conversation:' .. run.conversation
  if redis_call('HGET', conversation, 'prefix') == run.prefix then write('HSET', conversation, 'prefix', prefix) end
  run.prefix = prefix
end

local function migrate_run(run, request, concealed)
  if run.prefix and not concealed[run.prefix] then return false end  -- it has outrun its plan
  if not (move(run, 'owed:', 'unread:', move_owed) and move(run, 'locks:', 'notices:', move_lock)) then return false end
  Events.poke(run)  -- an older client that waits on it reads again, and is told to upgrade
  convert_run(run, weigh(Records.get(run, 'memo')), request, put_in(run))
  if run.pin then take_from_pin(run) end
  if run.prefix then conceal_prefix(run, concealed[run.prefix]) end
  Records.changed(run)
  return true
end

local function migrate_entry(item, request)
  item.entry.request, item.entry.digest = request, nil
  local key = Batches.header_key(item.batch)
  local batch, expires = Batches.header(item.batch), redis_call('PEXPIRETIME', key) - wall + now
  if batch then
    batch.unpriced = true
    Batches.note_tenant(batch, item.entry.tenant)
    local run = Records.run(item.id)
    if run then Batches.judge(batch, run) end
    write('SET', key, encode(batch), 'KEEPTTL')
    if batch.tenant then Journal.expire(Batches.list_key(batch.tenant), expires) end
    expires = redis_call('PEXPIRETIME', item.ledger)
    Journal.expire(Index.key('problems', batch.id), expires > 0 and expires - wall + now)
  end
  Buffer.hash(item.ledger)[item.id] = encode(item.entry)
  return true
end

-- The walk. `visit(migrate, subject, digest)` is called for each thing in turn, until it returns false.
-- A call's id stands in for a key that is to be made anew.
-- `at` is the place, and each of these returns whether it got to the end of its run or batch.

-- Turn 0 stands for the turn job, and the turn after the last for the hooks.
local function job_at(run, turn, position)
  if turn == 0 then return position == 0 and Records.job_of(run, 'turn:0') end
  if turn <= run.turn then return Records.job_of(run, turn .. ':' .. position) end
  return position < (run.hooks_queued or 0)
    and (Records.job_of(run, 'on_end:' .. position + 1) or Records.job_of(run, 'on_attention:' .. position + 1))
end

local function walk_run(id, at, visit)
  local run = Records.run(id)
  if not run then return true end
  at.turn, at.position = at.turn or 0, at.position or 0
  while at.turn <= run.turn + 1 do
    local job = job_at(run, at.turn, at.position)
    local key = job and job.key and ((job.unresolved or not job.ended) and job.id or job.key)
    if job and not visit(migrate_job, job, key or nil) then return false end
    at.turn, at.position = job and at.turn or at.turn + 1, job and at.position + 1 or 0
  end
  return visit(migrate_run, run, run.digest)
end

-- HSCAN's cursor means nothing after a restart or a failover, so it goes round until the count is right.
local function walk_batch(id, at, visit)
  local ledger, seen = Batches.ledger_key(id), {}
  at.converted = at.converted or 0
  while at.converted < redis_call('HLEN', ledger) do
    local cursor, page = unpack(redis_call('HSCAN', ledger, at.cursor or '0', 'COUNT', 50))
    for i = 1, #page, 2 do
      local entry = not seen[page[i]] and decode(page[i + 1]) or {}
      if entry.digest then
        local item = {batch = id, ledger = ledger, id = page[i], entry = entry}
        if not visit(migrate_entry, item, entry.digest) then return false end
        at.converted, seen[page[i]] = at.converted + 1, true
      end
    end
    at.cursor, effort_left = cursor, effort_left - 1
    if effort_left <= 0 then return false end
  end
  return true
end

-- Until they are walked, these two lists are scored by time, which is above any ticket.
local BY_TIME = 1e12

local function walk_calls(list, refile)
  local function migrate_call(call)
    write('ZREM', P .. list, call.id)
    if call.run then refile(call) end
    return true
  end
  return function(id, _, visit) return visit(migrate_call, Records.call(id) or {id = id}) end
end

local function refile_waiting(call) Attention.add(call, call.state == 'unknown' and 'resolution' or 'approval') end

local function refile_decided(call)
  Attention.note_decided(call, call.resolution and 'resolution' or 'approval', (call.resolution or call.approval).at)
end

local STAGES = {
  {index = P .. 'runs', prefix = 'run:', walk = walk_run},
  {index = P .. 'batches', prefix = 'batch-items:', walk = walk_batch},
  {index = P .. 'attention', prefix = 'run:', walk = walk_calls('attention', refile_waiting), from = BY_TIME},
  {index = P .. 'decided', prefix = 'run:', walk = walk_calls('decided', refile_decided), from = BY_TIME},
}

-- Goes by number, which holds across a restart of Redis. Returns the new place, or nothing at the end.
local function walk(at, effort_allowed, take)
  local function visit(...)
    if effort_left <= 0 then return false end
    effort_left = effort_left - 1
    return take(...)
  end
  effort_left, at.stage, at.done = effort_allowed, at.stage or 1, at.done or 0
  local stage = STAGES[at.stage]
  local after = stage.from or '(' .. (at.after or 0)
  local found = redis_call('ZRANGE', stage.index, after, '+inf', 'BYSCORE', 'LIMIT', 0, effort_allowed, 'WITHSCORES')
  if not found[1] then return STAGES[at.stage + 1] and {stage = at.stage + 1, done = at.done} end
  for i = 1, #found, 2 do
    local is_readable, outcome = pcall(stage.walk, found[i], at, visit)
    if not is_readable then
      error(P .. stage.prefix .. found[i] .. ' cannot be read: ' .. (outcome.err or outcome), 0)
    end
    if not outcome then break end
    at = {stage = at.stage, after = tonumber(found[i + 1]), done = at.done + (stage.from and 0 or 1)}
  end
  return at
end

local function finish()
  -- An agent's limit is now filed under its model too, after which the limit is named.
  for _, name in ipairs(redis_call('HKEYS', RULES)) do
    if name:find('^agent:') then
      local rule = redis_call('HGET', RULES, name)
      write('HSET', RULES, name .. ' ' .. decode(rule)[1]:match('^model:(.*)$'), rule)
      write('HDEL', RULES, name)
    end
  end
  -- No worker could run meanwhile, which must not count against the calls that wait for one.
  write('HSET', META, 'reap_from', now + settings.lease)
  write('HDEL', META, 'migrating')
end

-- Returns nothing once the migration is complete.
function ops.plan_migration(a)
  local place, digests, keyed = redis_call('HGET', META, 'migrating'), {}, {}
  if not place then return nil end
  walk(decode(place), a.effort, function(_, subject, digest)
    if digest and digest == subject.id then
      local call, run = subject, subject.run
      keyed[#keyed + 1] = {
        id = call.id, tool = call.tool, key = call.key, tenant = run.tenant, conversation = run.conversation,
        arguments = attach(weigh(Records.get(run, 'a:' .. call.name))),
      }
    else
      digests[#digests + 1] = digest
      digests[#digests + 1] = subject.prefix
    end
    return true
  end)
  local total = redis_call('ZCARD', STAGES[1].index) + redis_call('ZCARD', STAGES[2].index)
  return {
    place = place, digests = unless_empty(digests), keyed = unless_empty(keyed), done = decode(place).done, total = total,
  }
end

-- Returns false, and does nothing, if the step that was planned at `place` has been taken since.
function ops.migrate(a)
  if redis_call('HGET', META, 'migrating') ~= a.place then return false end
  spend(math.huge)  -- so the agenda only sets timers, and wakes no record that is still in format 1
  local at = walk(decode(a.place), a.effort, function(migrate, subject, digest)
    local concealed = digest and a.concealed[digest]
    -- Where runs have expired, it outruns its plan.
    return (concealed or not digest) and migrate(subject, concealed, a.concealed)
  end)
  if at then write('HSET', META, 'migrating', encode(at)) else finish() end
  return true
end
