-- Which limits apply to a job. Most jobs have none, and never reach permits.lua.

local NONE = {}
local rules, is_well
each_batch(function() rules, is_well = {}, {} end)

function Limits.rule(name)
  if rules[name] == nil then
    local raw = redis_call('HGET', P .. 'rules', name)
    rules[name] = raw and decode(raw) or false
  end
  return rules[name]
end

-- What has been learnt of a tool, each thing with the time until which it holds: that it `crashes`, and the
-- limits of the services that its running calls are waiting for.
function Limits.cautions(tool) return Limits.rule('cautions:' .. tool) or NONE end

function Limits.caution(tool, about, duration)
  local cautions = Limits.rule('cautions:' .. tool) or {}
  cautions[about], rules['cautions:' .. tool] = now + duration, cautions
  write('HSET', P .. 'rules', 'cautions:' .. tool, encode(cautions))
end

-- From now on the call passes this limit too before it starts.
function Limits.borrow(call, name)
  call.borrows = call.borrows or {}
  call.borrows[name] = true
  Records.changed(call)
end

-- A model's only limit is mostly its breaker, and that has no state while all is well.
local function has_nothing_to_say(names)
  local name = names[1]
  if names[2] or is_loaded(Permits) and Permits.has_read(name) or not name:find('^endpoint:') then return false end
  if is_well[name] == nil then is_well[name] = redis_call('EXISTS', P .. 'limit:' .. name, P .. 'parked:' .. name) == 0 end
  return is_well[name]
end

function Limits.of(job)
  if job.kind == 'hook' or job.steps or job.places or job.kind == 'turn' and not job.run.pin then return nil end
  if job.endpoint then return Models.limits(job) end
  local subject = job.tool and 'tool:' .. job.tool or 'agent:' .. job.run.agent .. ' ' .. job.run.model
  local names = job.step ~= 'screen' and job.step ~= 'compare' and not job.dry and Limits.rule(subject)
  for name, lapses in pairs(job.tool and not job.step and Limits.cautions(job.tool) or NONE) do
    if name ~= 'crashes' and lapses > now then Limits.borrow(job, name) end
  end
  if not (names or job.borrows) or job.kind == 'turn' and has_nothing_to_say(names) then return nil end
  local found, is_declared = {}, {}
  for i, name in ipairs(names or NONE) do found[i], is_declared[name] = Permits.named(name, job.run.tenant), true end
  for name in pairs(job.borrows or NONE) do
    if not is_declared[name] then found[#found + 1] = Permits.named(name, job.run.tenant) end
  end
  return found
end

-- Publishes the job, or parks it and returns the limit that it waits for.
function Limits.offer(job, waking)
  local found = Limits.of(job)
  if found then return Permits.offer(job, found, waking) end
  Jobs.publish(job)
end

function Limits.admit(job, token)
  local found = Limits.of(job)
  return not found or Permits.admit(job, found, token)
end

-- The limits whose rate the claim has paid into, for the process to report on: the id and window of each.
function Limits.rated(job)
  local rated = {}
  for _, id in ipairs(job.permits or NONE) do
    local config = Permits.get(id).rule
    if config.rate then rated[#rated + 1] = {id, config.window} end
  end
  return unless_empty(rated)
end
