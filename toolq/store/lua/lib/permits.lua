-- Fleet-wide rates, concurrency and pauses.
--
-- A limited job is parked until there is room, then published with a short reservation, so that one free
-- place wakes one job. The limit is enforced at the claim: a reservation promises nothing.
-- A rate is a sorted set with one member for each recent request, scored with the time that it stops counting.

local RESERVATION = 1000
local UNSENT = 3000  -- a permit whose request has not been reported counts for this much longer
local LONGEST_PAUSE = 3600000
local limits, to_wake, wakes_left
each_batch(function() limits, to_wake, wakes_left = {}, {}, 400 end)

-- A limit's id is its name, and for a per-tenant limit a line break and the tenant.
function Permits.get(id)
  if not limits[id] then
    local name, raw = id:match('^[^\n]*'), redis_call('GET', P .. 'limit:' .. id)
    local rule = name:find('^endpoint:') and {breaker = true, is_model = true} or Limits.rule('limit:' .. name)
    limits[id] = {id = id, name = name, rule = rule or {}, state = raw and decode(raw) or {}}
  end
  return limits[id]
end

-- If so, the batch may have changed it.
function Permits.has_read(id) return limits[id] ~= nil end

function Permits.named(name, tenant)
  local per_tenant = tenant and (Limits.rule('limit:' .. name) or {}).per_tenant
  return Permits.get(per_tenant and name .. '\n' .. tenant or name)
end

function Permits.save(limit)
  local key = P .. 'limit:' .. limit.id
  if next(limit.state) then
    write('SET', key, encode(limit.state))
    Journal.expire(key, not limit.state.paused and math.max(limit.state.resumes or 0, now) + 86400000)
  else
    Journal.delete(key)
  end
  write('SADD', P .. 'limits', limit.id)
  to_wake[limit.id] = true
end

function Permits.touch(id) to_wake[id] = true end

-- Looks again at every limit, or at each tenant's share of the one named. `cursor` is SSCAN's.
function Permits.wake_some(name, cursor)
  local page = redis_call('SSCAN', P .. 'limits', cursor, 'COUNT', 50)
  for _, id in ipairs(page[2]) do
    if name == '' or id:match('^[^\n]*') == name then to_wake[id] = true end
  end
  spend(4 * #page[2])
  if page[1] ~= '0' then Agenda.add('wake_limits', name, page[1]) end
end

local function is_tool(limit) return limit.name:sub(1, 5) == 'tool:' end

local function live_count(key)
  redis_call('ZREMRANGEBYSCORE', key, '-inf', NOW)  -- they have lapsed, so this needs no undoing
  return redis_call('ZCARD', key)
end

local function score_at(key, rank) return tonumber(redis_call('ZRANGE', key, rank, rank, 'WITHSCORES')[2]) end

-- Returns how many jobs may start, the tightest reason, and when to look again if only time can help.
function Permits.room(limit)
  local state, config = limit.state, limit.rule
  if state.paused or Permits.get(limit.name).state.paused then return 0, 'pause' end
  if (state.resumes or 0) > now then return 0, 'throttle', state.resumes end
  local free, why, due = math.huge, 'limit', nil
  if state.open then
    if state.probe then return 0, 'breaker' end
    if state.open > now then return 0, 'breaker', state.open end
    free, why = 1, 'breaker'
  end
  if config.concurrency then
    local left = config.concurrency - redis_call('SCARD', P .. 'holders:' .. limit.id)
    if left < free then free, why = left, 'concurrency' end
  end
  if config.rate then
    local key = P .. 'rate:' .. limit.id
    local left = config.rate - live_count(key)
    if left < free then free, why = left, 'rate' end
    due = score_at(key, 0)
  end
  return free, why, due
end

local function unreserved_room(limit)
  local free, why, due = Permits.room(limit)
  if free > 0 and free < math.huge then
    local key = P .. 'reserved:' .. limit.id
    free = free - live_count(key)
    if free <= 0 then due = math.min(due or math.huge, score_at(key, 0)) end
  end
  return free, why, due
end

local function reserve(limit, member, until_ms)
  local key = P .. 'reserved:' .. limit.id
  write('ZADD', key, until_ms, member)
  Journal.expire(key, until_ms + 60000)
end

local function park(job, limit, why, is_moving)
  if is_moving then  -- from another limit's line: the same wait goes on
    job.wait = why
    Records.changed(job)
  else
    Jobs.wait(job, why)
  end
  Lines.join(job, limit.id)
  write('SADD', P .. 'limits', limit.id)
  to_wake[limit.id] = true
  if job.kind == 'turn' and why == 'breaker' then Turns.await_model(job, limit.state.status) end
end

local function has_line(limit) return redis_call('EXISTS', P .. 'parked:' .. limit.id) == 1 end

-- Publishes the job, or parks it and returns the limit that is in its way.
-- `waking` is the limit that has just found room for it.
function Permits.offer(job, found, waking)
  for _, limit in ipairs(found) do
    if limit ~= waking then
      local free, why = unreserved_room(limit)
      -- Room in a tool's own limit is no pass for its service's line, where priority decides among tools.
      if free <= 0 or (not waking or is_tool(waking)) and has_line(limit) then
        park(job, limit, why, waking ~= nil)
        return limit
      end
    end
  end
  Jobs.publish(job)
  for _, limit in ipairs(found) do
    if limit.rule.rate or limit.rule.concurrency or limit.state.open then
      job.reserved = job.reserved or {}
      table.insert(job.reserved, limit.id)
      reserve(limit, job.id, now + RESERVATION)
      if waking and limit ~= waking then to_wake[limit.id] = true end
    end
  end
end

function Permits.count_request(limit, member, sent_at)
  local key = P .. 'rate:' .. limit.id
  write('ZADD', key, (sent_at or now + UNSENT) + limit.rule.window, member)
  Journal.expire(key, now + limit.rule.window + 2 * UNSENT)
end

local function take_place(job, limit)
  job.permits = job.permits or {}
  table.insert(job.permits, limit.id)
  if limit.rule.concurrency then write('SADD', P .. 'holders:' .. limit.id, job.id) end
  if limit.state.open then
    limit.state.probe = job.id
    Permits.save(limit)
  end
end

local function leave_place(job, id)
  local limit = Permits.get(id)
  if not limit.rule.is_model and write('SREM', P .. 'holders:' .. id, job.id) == 1 then to_wake[id] = true end
  if limit.state.probe == job.id then
    limit.state.probe = nil
    Permits.save(limit)
  end
end

-- For an attempt that is given up while it may be running. Returns the limits under which it has a place.
function Permits.keep_places(call, holder)
  local kept = {}
  for _, id in ipairs(call.permits or {}) do
    if Permits.get(id).rule.concurrency then
      write('SADD', P .. 'holders:' .. id, holder or call.token)
      kept[#kept + 1] = id
    end
  end
  return unless_empty(kept)
end

function Permits.free_places(ids, token)
  for _, id in ipairs(ids) do
    write('SREM', P .. 'holders:' .. id, token)
    to_wake[id] = true
  end
end

-- A Celery task has the places of the attempt that sent it, until its call ends or sends another.
function Permits.keep_for_task(call)
  Permits.keep_places(call, 'task ' .. call.id)
  call.places = call.permits
end

function Permits.free_from_task(call)
  Permits.free_places(call.places, 'task ' .. call.id)
  call.places = nil
end

-- At the claim: takes every permit, or parks the job and takes none.
function Permits.admit(job, found, token)
  for _, limit in ipairs(found) do
    local free, why = Permits.room(limit)
    if free <= 0 then
      park(job, limit, why)
      return false
    end
  end
  for _, limit in ipairs(found) do
    take_place(job, limit)
    if limit.rule.rate then Permits.count_request(limit, token) end
  end
  return true
end

function Permits.release(job)
  for _, id in ipairs(job.reserved or {}) do
    write('ZREM', P .. 'reserved:' .. id, job.id)
    to_wake[id] = true
  end
  for _, id in ipairs(job.permits or {}) do leave_place(job, id) end
  if job.parked then
    Lines.leave(job, job.parked)
    to_wake[job.parked] = true
    for _, limit in ipairs(Limits.of(job) or {}) do to_wake[limit.id] = true end  -- see wake
  end
  job.reserved, job.permits, job.parked = nil, nil, nil
end

function Permits.leave_places(job, is_left)
  local kept = {}
  for _, id in ipairs(job.permits or {}) do
    if is_left(Permits.get(id)) then leave_place(job, id) else kept[#kept + 1] = id end
  end
  job.permits = unless_empty(kept)
  Records.changed(job)
end

-- So that two calls which each need the other's service cannot wait for ever. A request takes a place again.
local function leave_other_services(call) Permits.leave_places(call, function(limit) return not is_tool(limit) end) end

-- A running call comes to a service that its claim did not pass. Returns nothing once it has a place there,
-- or else how long to wait. One that `may_start_over` gets -1 instead, and does not pass those in line.
function Permits.enter(call, limit, member, may_start_over)
  for _, id in ipairs(call.permits or {}) do
    if id == limit.id then return nil end
  end
  local free, why, due = Permits.room(limit)
  if may_start_over and (free <= 0 or has_line(limit)) then return -1 end
  if free > 0 or why == 'rate' then
    if write('ZREM', P .. 'reserved:' .. limit.id, member) == 1 then to_wake[limit.id] = true end
    Records.changed(call)
    return take_place(call, limit)
  end
  if why ~= 'concurrency' then return math.min((due or math.huge) - now, settings.lease / 10) end
  leave_other_services(call)
  reserve(limit, member, now + RESERVATION)
  return settings.lease / 100
end

-- A further request of a running call. Returns 0, or how long to wait; a waiter holds back new calls.
function Permits.take_request(limit, member, has_waited)
  if (limit.state.resumes or 0) > now then return limit.state.resumes - now end
  if not limit.rule.rate then return 0 end
  local key, reserved = P .. 'rate:' .. limit.id, P .. 'reserved:' .. limit.id
  local used = live_count(key)
  if used < limit.rule.rate or redis_call('ZSCORE', key, member) then
    write('ZREM', reserved, member)
    Permits.count_request(limit, member)
    return 0
  end
  local place = has_waited and 0 or math.min(live_count(reserved), used - 1)
  local due = score_at(key, place)
  -- A permit that is not yet reported will be moved earlier, so do not sleep on its present score.
  if due > now + limit.rule.window then due = now + math.ceil(limit.rule.window / 10) end
  reserve(limit, member, due + RESERVATION)
  return due - now
end

function Permits.pause_for(limit, delay)
  limit.state.resumes = math.max(limit.state.resumes or 0, now + math.min(delay, LONGEST_PAUSE))
  Permits.save(limit)
end

-- Whether every job in `limit`'s line must pass `other` too: a tool's calls all have its one service.
local function is_shared(limit, other)
  return is_tool(limit) and (limit.rule.per_tenant or not other.rule.per_tenant)
end

-- Some requests always fail, and may be what opened a model's breaker. So every other probe is a new arrival.
local function untried_probe(limit)
  local line = P .. 'parked:' .. limit.id
  for _, id in ipairs(limit.state.outages % 2 == 0 and redis_call('ZRANGE', line, 0, 19, 'REV') or {}) do
    local job = Records.job(id)
    if job and not job.saw_outage then return job end
  end
end

-- A tool sends no more jobs to its service's line than it has room for, and is woken again as they leave it.
-- Otherwise a whole backlog would move to and fro whenever the two limits took turns at being full.
local function wake(limit)
  local timer, sent_on = 'l' .. limit.id, 0
  while wakes_left > 0 do
    local probe = limit.rule.is_model and limit.state.open and untried_probe(limit)
    local first = probe or Lines.peek(limit.id)
    if not first then
      if not next(limit.state) then write('SREM', P .. 'limits', limit.id) end
      return Jobs.set_timer(timer, nil)
    end
    local free, _, due = unreserved_room(limit)
    if free <= sent_on then return Jobs.set_timer(timer, due) end
    wakes_left = wakes_left - 1
    if probe then Lines.leave(probe, limit.id) end
    local job = probe or Lines.take(limit.id, first)
    if job then
      job.parked = nil
      local obstacle = Limits.offer(job, limit)
      if obstacle and is_shared(limit, obstacle) then sent_on = sent_on + 1 end
    end
  end
  Jobs.set_timer(timer, now)
end

-- Runs once, as the batch ends. A woken job may park at another limit, which then needs its timer.
function Permits.wake_touched()
  local id = next(to_wake)
  while id do
    to_wake[id] = nil
    wake(Permits.get(id))
    id = next(to_wake)
  end
end
