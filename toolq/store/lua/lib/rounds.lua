-- Tenants take turns at a queue. An app that has never had a tenant does not come here.
--
-- Each job has a position, which is its score in `queued:LIST`: one round after its tenant's last job, or about the
-- round that is being served if it has none. Celery's list is a window on the lowest positions, in their order. A job
-- that belongs inside it has its message inserted there. The rest have no message until the window comes to them.

local WINDOW, REFILL = 512, 128  -- a worker pops at most 128 at a time
local STEPS = 2 ^ 17  -- in a round. The fraction of a position keeps the order of arrival within half a round
local queues
each_batch(function() queues = {} end)

-- What is stored of a list:
--   entry        the round in which a tenant with nothing queued joins
--   entered      the first position given out there. Once that has been popped, the entry moves on
--   unsent       the position from which jobs have no message, if there are such
--   older        how many jobs date from before the app's first tenant. They count as having none
--   older_until  the last position of those
local FIELDS = {'entry', 'entered', 'unsent', 'older', 'older_until'}

local function exact(position) return string.format('%.17g', position) end
local function round_of(position) return math.floor(position * 2) / 2 end
local function position_in(message) return tonumber(message:match('"delivery_tag":"([^"]*)"')) or 0 end
local function position_at(queue, index) return position_in(redis_call('LINDEX', queue.key, index)) end
local function score_at(queue, rank) return tonumber(redis_call('ZRANGE', queue.queued, rank, rank, 'WITHSCORES')[2]) end

local function set(queue, field, value)
  if queue[field] == value then return end
  queue[field], Buffer.hash(queue.state)[field] = value, value and exact(value) or false
end

-- Message numbers serve as positions. The list may be of any length, so it is dropped and sent again by the window.
local function take_over(queue)
  Buffer.flush(write)
  Journal.delete(queue.key)
  set(queue, 'entry', 1)
  set(queue, 'unsent', score_at(queue, 0))
  if not queue.unsent then return end
  set(queue, 'entry', queue.unsent - 0.5)
  set(queue, 'older', redis_call('ZCARD', queue.queued))
  set(queue, 'older_until', score_at(queue, -1))
end

local function open(list)
  if queues[list] then return queues[list] end
  local queue = {
    list = list, key = Jobs.list_key(list), queued = P .. 'queued:' .. list, state = P .. 'rounds:' .. list,
    by_tenant = P .. 'queued-by-tenant:' .. list, placed = {}, departures = {}, withdrawn = 0,
  }
  for i, value in ipairs(redis_call('HMGET', queue.state, unpack(FIELDS))) do queue[FIELDS[i]] = tonumber(value) end
  if not queue.entry then take_over(queue) end
  queue.length, queues[list] = redis_call('LLEN', queue.key), queue
  return queue
end

-- The position that is to be popped next, if any is.
local function front(queue) return queue.length > 0 and position_at(queue, -1) or queue.unsent end

-- A newcomer goes ahead of the round at the front. The next may not, or a stream of them would starve the rest.
local function entry(queue)
  if not queue.has_entry then
    local first = front(queue)
    local is_over = queue.entered and (not first or first > queue.entered)
    local round = math.max(queue.entry + (is_over and 1 or 0), round_of(first or (score_at(queue, -1) or 0) + 1) - 0.5)
    if round ~= queue.entry then set(queue, 'entered', nil) end
    set(queue, 'entry', round)
    queue.has_entry = true
  end
  return queue.entry
end

local function append(queue, message)
  write('LPUSH', queue.key, message)
  queue.length = queue.length + 1
end

-- Workers pop from the right, so positions fall from left to right.
local function insert(queue, message, position)
  if queue.length == 0 or position_at(queue, 0) <= position then return append(queue, message) end
  local later, earlier = 0, queue.length
  while earlier - later > 1 do
    local middle = math.floor((later + earlier) / 2)
    if position_at(queue, middle) > position then later = middle else earlier = middle end
  end
  write('LINSERT', queue.key, 'AFTER', redis_call('LINDEX', queue.key, later), message)
  queue.length = queue.length + 1
end

local function place(queue, job, round)
  local position = round + Jobs.next_number(queue.list) % (STEPS / 2) / STEPS
  job.position = exact(position)
  Records.changed(job)
  Buffer.zset(queue.queued)[job.id] = job.position
  write('ZADD', queue.by_tenant, 0, Tenants.member(Tenants.of(job), position * STEPS, job.id))
  table.insert(queue.placed, job)
  if position >= (queue.unsent or math.huge) then return position end
  insert(queue, Jobs.envelope(job, job.position), position)
  if queue.length > WINDOW then
    set(queue, 'unsent', math.min(position_in(write('LPOP', queue.key)), queue.unsent or math.huge))
    queue.length = queue.length - 1
  end
  return position
end

-- A message that has not been popped goes too. No claim would follow it, and claims are what refills the window.
local function unplace(queue, job)
  local position = tonumber(job.position)
  queue.first = queue.first or front(queue) or math.huge
  if position >= queue.first and position < (queue.unsent or math.huge) then
    Journal.remove_afterwards(queue.key, Jobs.envelope(job, job.position))
    queue.withdrawn = queue.withdrawn + 1
  end
  write('ZREM', queue.by_tenant, Tenants.member(Tenants.of(job), position * STEPS, job.id))
  job.position = nil
end

function Rounds.add(job, list)
  local queue = open(list)
  local last = Tenants.last(queue.by_tenant, Tenants.of(job))
  last = last and last / STEPS or not job.run.tenant and queue.older and queue.older_until
  local round = math.max(entry(queue), last and round_of(last) + 1 or 0)
  local position = place(queue, job, round)
  if round == queue.entry then set(queue, 'entered', math.min(position, queue.entered or math.huge)) end
end

function Rounds.remove(job)
  local queue, tenant = open(job.list), Tenants.of(job)
  if job.position then
    unplace(queue, job)
  elseif queue.older then
    set(queue, 'older', queue.older > 1 and queue.older - 1 or nil)
  end
  if job.run.tenant or not queue.older then queue.departures[tenant] = (queue.departures[tenant] or 0) + 1 end
end

local function refill(queue)
  local room, messages = WINDOW - math.max(queue.length - queue.withdrawn, 0), {}
  if not queue.unsent or room < REFILL then return end
  Buffer.flush(write)
  local found = redis_call('ZRANGE', queue.queued, queue.unsent, '+inf', 'BYSCORE', 'LIMIT', 0, room + 1, 'WITHSCORES')
  for i = 1, math.min(#found, 2 * room), 2 do
    local job = Records.job(found[i])
    messages[#messages + 1] = job and Jobs.envelope(job, found[i + 1])
  end
  if messages[1] then queue.length = write('LPUSH', queue.key, unpack(messages)) end
  set(queue, 'unsent', tonumber(found[2 * room + 2]))
end

-- Withdrawn jobs leave rounds in which their tenant has no turn. Its next jobs move up, faster than they are taken.
local function close_gaps(queue)
  local first = next(queue.departures) and front(queue)
  for tenant, count in pairs(first and queue.departures or {}) do
    local round = round_of(first)
    for _, queued in ipairs(Tenants.range(queue.by_tenant, tenant, first * STEPS, math.min(2 * count, REFILL))) do
      local position = queued.number / STEPS
      local job = round_of(position) > round + 2 and Records.job(queued.id)
      if job and job.position then
        unplace(queue, job)
        position = place(queue, job, round + 1)
      end
      round = round_of(position)
    end
  end
end

-- Upkeep goes through the jobs of a lane that has no process by position, and may have passed these.
local function flag_if_unserved(queue)
  local mark = queue.placed[1] and redis_call('HGET', P .. 'marks', queue.list)
  if not (mark and decode(mark).flagged) or Jobs.is_served('lane:' .. queue.placed[1].lane) then return end
  for _, job in ipairs(queue.placed) do
    if job.list == queue.list then Jobs.flag_unserved(job) end
  end
end

-- Runs as the batch ends.
function Rounds.settle()
  for _, queue in pairs(queues) do
    refill(queue)
    close_gaps(queue)
    flag_if_unserved(queue)
  end
  queues = {}
end

-- For upkeep. Whoever emptied the window may have died, and then no claim comes to refill it.
function Rounds.touch(list) open(list) end

-- A bound for ZRANGE, up to which every job's message has been popped. A worker may put some back out of order.
function Rounds.popped_until(list)
  local queue = open(list)
  local least = queue.unsent or math.huge
  for _, message in ipairs(redis_call('LRANGE', queue.key, 0, -1)) do least = math.min(least, position_in(message)) end
  return least < math.huge and '(' .. exact(least) or exact(score_at(queue, -1) or 0)
end

-- For a list that has no job.
function Rounds.forget(list)
  queues[list] = nil
  Journal.delete(P .. 'rounds:' .. list)
  Journal.delete(P .. 'queued-by-tenant:' .. list)
end
