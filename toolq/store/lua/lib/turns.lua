-- A run's model requests. One job record serves them all, so only one can be in flight.

function Turns.queue(run)
  local turn = run.jobs['turn:0'] or Records.adopt_job(run, 'turn:0', {lane = 'turns'})
  turn.tries, turn.error, turn.said = nil, nil, nil
  Limits.offer(turn)
end

-- Listeners are told to discard the text of an attempt that did not become a turn.
function Turns.retract(turn)
  if turn.said then Events.add(turn.run, 'turn.retracted', '', '"turn":' .. turn.run.turn + 1) end
  turn.said = nil
end

function Turns.retry(turn, why, after)
  Turns.retract(turn)
  turn.tries, turn.error = (turn.tries or 0) + 1, why
  if turn.tries < settings.model_attempts then return Jobs.back_off(turn, after, 64) end
  Turns.close(turn)
  Runs.finish(turn.run, 'failed', 'model_error', why .. ' (' .. turn.tries .. ' attempts)')
end

function Turns.close(turn)
  Jobs.clear(turn)
  turn.state = 'done'
end

function Turns.withdraw(run)
  local turn = Records.job_of(run, 'turn:0')
  if not turn or turn.state == 'done' then return end
  Turns.retract(turn)
  Jobs.revoke(turn)
  turn.state = 'done'
end

-- The results that the model has yet to read, as state, vendor's id and value for each call.
function Turns.results(run, into)
  for _, call in ipairs(Calls.of_turn(run)) do
    local n = #into
    into[n + 1], into[n + 2] = call.unresolved and 'unknown' or call.state, call.vendor_id
    into[n + 3] = Records.get(run, 'r:' .. call.name) or Wording.unknown('it has not finished')
  end
  return into
end

function Turns.mark_told(run)
  if (run.unresolved or 0) > 0 then
    run.told = run.turn
    Records.changed(run)
  end
end

function Turns.on_timer(turn) Limits.offer(turn) end

function Turns.on_lost(turn) Turns.retry(turn, 'The orchestrator stopped responding.') end
