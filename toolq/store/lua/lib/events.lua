-- A run's event log, and the pushes that wake whoever is watching it.
-- A process listens on one channel, its inbox. run.watchers maps an inbox to "end" or "all".
-- "all" is good for one push, and each read of the log asks again, so a listener that has gone costs nothing.

local COMES_BACK_WITHIN = 1000
local pending = {}

local function push(run, inbox, snapshot)
  redis_call('PUBLISH', P .. 'inbox:' .. inbox, 'r' .. run.id .. '\n' .. snapshot)
end

-- The script is atomic, so the read that this prompts sees every event of the batch.
local function wake_listeners(run)
  for inbox, wants in pairs(run.watchers) do
    if wants == 'all' then
      push(run, inbox, '')
      run.watchers[inbox], run.heard = 'end', now
      Records.changed(run)
    end
  end
end

-- `members` is the inside of a JSON object.
function Events.add(run, kind, job_name, members)
  local events = pending[run]
  if not events then
    events = {}
    pending[run] = events
  end
  events[#events + 1] = '[' .. NOW .. ',"' .. kind .. '","' .. job_name .. '",{' .. members .. '}]'
  if run.watchers then wake_listeners(run) end
end

function Events.of_call(call, kind, members)
  Events.add(call.run, kind, call.name, '"tool":' .. encode(call.tool) .. ',' .. members)
end

-- Tells every watcher to look again.
function Events.poke(run)
  for inbox in pairs(run.watchers or {}) do push(run, inbox, '') end
end

function Events.announce_end(run)
  local watchers = run.watchers
  if not watchers then return end
  run.watchers, run.heard = nil, nil
  local snapshot = Records.run_snapshot(run)
  for inbox in pairs(watchers) do push(run, inbox, #snapshot < 65536 and snapshot or '') end
end

-- Ask after adding an event: by then, whoever was listening has been woken.
function Events.listened_to(run) return now - (run.heard or 0) < COMES_BACK_WITHIN end

function Events.flush()
  for run, events in pairs(pending) do Buffer.send('RPUSH', P .. 'events:' .. run.id, events) end
  pending = {}
end
