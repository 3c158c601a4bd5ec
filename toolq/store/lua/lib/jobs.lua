-- The mechanism that turns, calls and hooks share: publish, claim under a lease, wait on a timer.
-- A job is in at most one of those places, and Jobs.clear takes it out before every move.

local LEASES, TIMERS, LISTS = P .. 'leases', P .. 'timers', P .. 'lists'
local PRIORITY_SUFFIX = {[0] = '', '\6\0221', '\6\0222'}  -- kombu keeps one list per priority
local ENDS_A_HOLD = {steps = true, undo = true, delay = true}  -- as does a wait for a person
local numbers
each_batch(function() numbers, Jobs.soonest = {}, nil end)

-- A timer's name starts with a letter for its kind: see TIMERS in ops/upkeep.lua.
function Jobs.set_timer(name, due)
  Buffer.zset(TIMERS)[name] = due or false
  if due and due < (Jobs.soonest or math.huge) then Jobs.soonest = due end
end

function Jobs.list_key(list) return P .. 'queue:' .. list end

function Jobs.lease(job) return job.token .. ' ' .. job.id end

function Jobs.clear(job)
  spend(1)
  if job.list and app_has.tenants then Rounds.remove(job) end
  if job.list then Buffer.zset(P .. 'queued:' .. job.list)[job.id] = false end
  if job.wakes then Jobs.set_timer('j' .. job.id, nil) end
  if job.state == 'running' then Buffer.zset(LEASES)[Jobs.lease(job)] = false end
  if job.permits or job.reserved or job.parked then Permits.release(job) end
  if NEEDS_A_PERSON[job.wait] then Runs.await_person(job.run, -1) end
  if job.wait == 'approval' or job.wait == 'answer' then Attention.remove(job) end
  if job.wait == 'doubt' then Keys.stop_awaiting_doubt(job) end
  if job.list then job.list, job.since = nil, nil end
  if job.wait or job.wakes then job.wakes, job.wait, job.since = nil, nil, nil end
  Records.changed(job)
end

function Jobs.wake_at(job, due)
  job.wakes = due
  Jobs.set_timer('j' .. job.id, due)
end

-- An ordinary Celery message (protocol 2). The job's id is the task id, and there are no arguments.
function Jobs.envelope(job, number)
  return '{"body":"[[],{},{}]","content-encoding":"utf-8","content-type":"application/json",'
    .. '"headers":{"lang":"py","task":"toolq.job","id":' .. encode(job.id)
    .. ',"shadow":"' .. (job.tool or job.hook or 'turn')
    .. '"},"properties":{"delivery_tag":"' .. number .. '","delivery_info":{"exchange":"","routing_key":"'
    .. P .. 'queue:' .. job.lane .. '"}}}'
end

-- Messages are numbered per list, which lets upkeep tell a lost one from a backlog.
function Jobs.next_number(list)
  local number = (numbers[list] or tonumber(redis_call('HGET', LISTS, list)) or 0) + 1
  local label = tostring(number)
  numbers[list], Buffer.hash(LISTS)[list] = number, label
  return label
end

-- From an app's first job that has a tenant, tenants take turns: see rounds.lua and lines.lua.
function Jobs.note_tenant()
  if not app_has.tenants then app_has.tenants, Buffer.hash(P .. 'meta').has_tenants = true, '1' end
end

function Jobs.publish(job)
  Jobs.clear(job)
  local list = job.lane .. PRIORITY_SUFFIX[job.run.priority]
  if job.run.tenant then Jobs.note_tenant() end
  if app_has.tenants then
    Rounds.add(job, list)
  else
    local label = Jobs.next_number(list)
    Buffer.zset(P .. 'queued:' .. list)[job.id] = label
    Buffer.prepend(Jobs.list_key(list), Jobs.envelope(job, label))
  end
  job.state, job.list, job.since = 'queued', list, now
end

function Jobs.note_wait(job, reason, due)
  job.held = not ENDS_A_HOLD[reason] and not NEEDS_A_PERSON[reason] and (job.held or job.since or now) or nil
  job.state, job.wait, job.since = 'waiting', reason, now
  Records.changed(job)
  if due then Jobs.wake_at(job, due) end
  if NEEDS_A_PERSON[reason] then Runs.await_person(job.run, 1) end
  if job.kind == 'call' then
    Events.of_call(job, 'call.waiting', '"for":"' .. reason .. '"')
    if job.run.root and NEEDS_A_PERSON[reason] then  -- whoever follows a tree follows its root
      Events.add(Records.root(job.run), 'run.waiting', '', '"for":"' .. reason .. '","call":' .. encode(job.id))
    end
  elseif job.kind == 'turn' then
    Events.add(job.run, 'run.waiting', '', '"for":"' .. reason .. '"')
  end
end

function Jobs.wait(job, reason, due)
  Jobs.clear(job)
  Jobs.note_wait(job, reason, due)
end

-- `cause` is a code that core/told.py puts into words. For "reported", the words are in the attempt's `note`.
function Jobs.note_trouble(job, cause, note)
  job.cause = cause
  if note then Records.set(job.run, 'n:' .. job.name, note) end
end

function Jobs.holds(job, token) return job.state == 'running' and job.token == token end

-- Returns "new", "replay" (of a claim whose reply was lost) or nil (nothing to claim, or a limit says wait).
function Jobs.claim(job, token, worker)
  local claim = 'replay'
  if not Jobs.holds(job, token) then
    if not job.list or job.token == token then return nil end
    -- A replay from before a later attempt. What a straggler holds is filed under its token, which must stay its own.
    if job.stragglers and job.stragglers[token] then return nil end
    Jobs.clear(job)
    if not Limits.admit(job, token) then return nil end
    job.state, job.token, job.worker = 'running', token, worker
    if job.unserved then job.unserved = nil end
    claim = 'new'
    if job.run.stalled and job.run.stalled ~= 'model' then Jobs.end_stall(job.run) end
  end
  Buffer.zset(LEASES)[Jobs.lease(job)] = quoted[now + settings.lease]
  return claim
end

-- Ends a running attempt from outside, and tells its process to stop.
function Jobs.revoke(job)
  if job.state == 'running' then
    if job.kind == 'call' and job.permits then Stragglers.add(job) end
    Journal.publish(job.worker, 'x' .. job.token .. '\n')
  end
  Jobs.clear(job)
  job.state = 'queued'  -- it holds no lease, and the caller says what it becomes
end

-- Doubles from the base to `cap` times it, with jitter, and is never sooner than `after` asks.
function Jobs.back_off(job, after, cap)
  local ceiling = settings.backoff * math.min(2 ^ ((job.tries or 1) - 1), cap)
  local jitter = tonumber(redis.sha1hex(job.token):sub(1, 4), 16) / 0x10000
  local delay = after and after + ceiling * jitter / 2 or ceiling * (0.5 + jitter / 2)
  Jobs.wait(job, 'retry', now + math.ceil(delay))
end

function Jobs.served_until(name) return tonumber(redis_call('ZSCORE', P .. 'served', name)) or 0 end

function Jobs.is_served(name) return Jobs.served_until(name) > now end

-- A job that has lost two workers may be what kills them, so it goes to a lane that has processes of its own.
-- So do, for a while, all the calls of a tool that has killed one of those. Returns whether it was sent there.
function Jobs.isolate(job)
  if (job.losses or 0) < 2 and (Limits.cautions(job.tool or job.hook).crashes or 0) < now then return false end
  job.lane = job.lane:gsub('%a+$', 'isolated')
  Limits.offer(job)
  return true
end

function Jobs.report_stall(job, missing)
  if job.kind ~= 'hook' then Runs.report_stall(job.run, missing) end
end

-- It is queued in a lane that no process takes. Returns whether that is news.
function Jobs.flag_unserved(job)
  if job.wait then return false end
  job.unserved = job.unserved or now
  local gives_up = job.kind == 'call' and job.unserved + settings.no_worker or nil
  Jobs.note_wait(job, job.lane == 'turns' and 'orchestrator' or 'worker', gives_up)
  Jobs.report_stall(job, 'lane:' .. job.lane)
  return true
end

function Jobs.end_stall(run)
  local missing = run.stalled
  for _, each in ipairs(run.parent and Trees.lineage(run) or {run}) do
    if each.stalled == missing then
      each.stalled = nil
      Records.changed(each)
    end
  end
end
