-- A run's event log, and the pushes that wake whoever is watching it.
-- A process listens on one channel, its inbox. run.watchers maps an inbox to "end" or "all".

local pending = {}

-- `members` is the inside of a JSON object.
function Events.add(run, kind, job_name, members)
  local events = pending[run]
  if not events then
    events = {}
    pending[run] = events
  end
  events[#events + 1] = '[' .. NOW .. ',"' .. kind .. '","' .. job_name .. '",{' .. members .. '}]'
end

function Events.of_call(call, kind, members)
  Events.add(call.run, kind, call.name, '"tool":' .. encode(call.tool) .. ',' .. members)
end

local function push(run, level, message)
  for inbox, wants in pairs(run.watchers or {}) do
    if not level or wants == level then
      if redis_call('PUBLISH', P .. 'inbox:' .. inbox, message) == 0 then run.watchers[inbox] = nil end
    end
  end
end

-- Tells watchers to look again.
function Events.poke(run, level) push(run, level, 'r' .. run.id .. '\n') end

function Events.announce_end(run)
  if not run.watchers then return end
  local watchers = run.watchers
  run.watchers = nil
  local snapshot = Records.run_snapshot(run)
  local message = 'r' .. run.id .. '\n' .. (#snapshot < 65536 and snapshot or '')
  for inbox in pairs(watchers) do redis_call('PUBLISH', P .. 'inbox:' .. inbox, message) end
end

function Events.listened_to(run)
  for _, wants in pairs(run.watchers or {}) do
    if wants == 'all' then return true end
  end
  return false
end

function Events.flush()
  for run, events in pairs(pending) do
    Buffer.send('RPUSH', P .. 'events:' .. run.id, events)
    if run.watchers then Events.poke(run, 'all') end
  end
  pending = {}
end
