-- Counters for the dashboard and for metrics: one hash for all time, and one for each of the last 60 minutes.
-- Fields: "call <tool> <state>", "took <tool> <upper bound in ms>", "ms <tool>", "run <agent> <state>".

local BOUNDS = {10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000}
local counts = {}

local function add(field, amount) counts[field] = (counts[field] or 0) + amount end

function Stats.count_call(call)
  local tool = call.lane and call.tool or '-'  -- a name that the model made up must not become a label
  add('call ' .. tool .. ' ' .. call.state, 1)
  if not call.started then return end
  local took, bound = now - call.started, 'inf'
  for _, candidate in ipairs(BOUNDS) do
    if took <= candidate then
      bound = candidate
      break
    end
  end
  add('took ' .. tool .. ' ' .. bound, 1)
  add('ms ' .. tool, took)
end

function Stats.count_run(run) add('run ' .. (run.agent or '-') .. ' ' .. run.state, 1) end

function Stats.minute_key(minutes_ago) return P .. 'stats:' .. math.floor(now / 60000) - minutes_ago end

function Stats.save()
  if not next(counts) then return end
  local minute = Stats.minute_key(0)
  for field, amount in pairs(counts) do
    redis_call('HINCRBY', P .. 'stats', field, amount)
    redis_call('HINCRBY', minute, field, amount)
  end
  redis_call('PEXPIRE', minute, 3660000)
end
