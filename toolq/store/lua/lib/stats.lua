-- Counters for the dashboard and for metrics: one hash for all time, and one for each of the last 60 minutes.
-- Fields: "call <tool> <state>", "took <tool> <upper bound in ms>", "ms <tool>", "run <agent> <state>".

local BOUNDS = {10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000}
local counts, moved
each_batch(function() counts, moved = {}, {} end)

local function add(field, amount) counts[field] = (counts[field] or 0) + amount end

local function counter_of(call, state)
  return 'call ' .. (call.lane and call.tool or '-') .. ' ' .. state  -- a made-up name must not become a label
end

-- A call counts once. In the minutes it moves when it gets another outcome; totals never go down, so there it stays.
function Stats.take_back_call(call)
  local counted = call.counted or {state = 'succeeded', at = call.ended}
  local minute, field = P .. 'stats:' .. math.floor(counted.at / 60000), counter_of(call, counted.state)
  call.counted = counted
  if (tonumber(redis_call('HGET', minute, field)) or 0) > 0 or counted.at == now then
    moved[#moved + 1] = {minute, field, -1}
  end
end

function Stats.count_call(call)
  local tool, is_again = call.lane and call.tool or '-', call.counted
  if is_again or call.state ~= 'succeeded' then call.counted = {state = call.state, at = now} end
  if is_again then return table.insert(moved, {Stats.minute_key(0), counter_of(call, call.state), 1}) end
  add(counter_of(call, call.state), 1)
  if not call.started then return end
  local took, bound = now - call.started, 'inf'
  for _, candidate in ipairs(BOUNDS) do
    if took <= candidate then
      bound = quoted[candidate]
      break
    end
  end
  add('took ' .. tool .. ' ' .. bound, 1)
  add('ms ' .. tool, took)
end

function Stats.count_run(run) add('run ' .. (run.agent or '-') .. ' ' .. run.state, 1) end

function Stats.minute_key(minutes_ago) return P .. 'stats:' .. math.floor(now / 60000) - minutes_ago end

function Stats.save()
  if not (next(counts) or moved[1]) then return end
  local minute = Stats.minute_key(0)
  for field, amount in pairs(counts) do
    redis_call('HINCRBY', P .. 'stats', field, amount)
    redis_call('HINCRBY', minute, field, amount)
  end
  for _, change in ipairs(moved) do redis_call('HINCRBY', unpack(change)) end
  redis_call('PEXPIRE', minute, 3660000)
end
