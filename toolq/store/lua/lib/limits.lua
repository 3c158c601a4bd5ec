-- Which limits apply to a job. Most jobs have none, and never reach permits.lua.

local rules = {}

function Limits.rule(name)
  if rules[name] == nil then
    local raw = redis_call('HGET', P .. 'rules', name)
    rules[name] = raw and decode(raw) or false
  end
  return rules[name]
end

function Limits.of(job)
  if job.kind == Hooks or job.step == 'screen' or job.dry then return nil end
  local names = Limits.rule(job.tool and 'tool:' .. job.tool or 'agent:' .. job.run.agent)
  if not names then return nil end
  local found = {}
  for i, name in ipairs(names) do found[i] = Permits.named(name, job.run.tenant) end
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

-- The limits whose rate the claim has paid into, for the process to report on: id, window, id, window...
function Limits.rated(job)
  local rated = {}
  for _, id in ipairs(job.permits or {}) do
    local config = Permits.get(id).rule
    if config.rate then rated[#rated + 1], rated[#rated + 2] = id, config.window end
  end
  return rated
end
