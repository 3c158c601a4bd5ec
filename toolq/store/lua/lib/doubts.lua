-- Writes that may or may not have happened. toolq never runs one again on a guess.
-- call.doubt is the attempt in question. call.unresolved means that the run is kept, and the call is in the
-- operators' inbox, until someone knows.

local RECONCILE_TRIES = 3
local KEY_HELD_MS = 300000
local DID_NOTHING = {unstarted = true, retry = true, refused = true, denied = true}

local function question(call, may_be_running)
  call.doubt = call.doubt or {
    token = call.token, worker = call.worker, running = may_be_running or nil,
    -- Until then a request of that attempt may still land, so "it did not happen" proves nothing.
    quiet = (may_be_running and math.max(call.times_out or 0, now) or now) + settings.lease,
  }
end

-- A killed process loses its connection to Redis; a frozen one, or one with a stuck thread, keeps it.
function Doubts.may_be_running(call)
  local doubt = call.doubt
  if not (doubt and doubt.running) then return false end
  local renewed_until = tonumber((redis_call('HGET', P .. 'processes', doubt.worker) or '0'):match('^%d+'))
  return renewed_until > now or redis_call('PUBSUB', 'NUMSUB', P .. 'inbox:' .. doubt.worker)[2] > 0
end

-- The next call with this key must not overlap an attempt that runs on, but cannot wait for it for ever.
function Doubts.release_key(call)
  if not call.in_line then return end
  Jobs.clear(call)
  if now < call.ended + KEY_HELD_MS and Doubts.may_be_running(call) then
    return Jobs.wake_at(call, now + settings.lease / 5)
  end
  Keys.leave(call)
end

function Doubts.stop_holding(call)
  Jobs.clear(call)
  if not call.joined then Locks.add(call) end
  Calls.join(call)
end

function Doubts.declare(call, why)
  local run = call.run
  question(call, false)
  call.error = why
  Calls.record_end(call, 'unknown', Wording.unknown(why))
  if not call.unresolved then
    call.unresolved, run.unresolved = true, (run.unresolved or 0) + 1
    Records.changed(run)
  end
  Buffer.zset(P .. 'attention')[call.id] = now
  notice('unknown', call.id, call.tool .. ': ' .. why:match('^[^:]*'))  -- a response's body may follow
  if call.hold and not call.joined and run.state == 'running' then
    Jobs.note_wait(call, 'operator')
    call.state = 'unknown'
    Hooks.queue(run, 'on_attention', call)
  else
    Hooks.queue(run, 'on_attention', call)
    Doubts.stop_holding(call)
  end
end

function Doubts.investigate(call, why, may_be_running)
  question(call, may_be_running)
  if not (call.reconcile and Calls.is_wanted(call)) then return Doubts.declare(call, why) end
  call.step, call.error, call.checks = 'reconcile', why, 0
  Calls.advance(call)
end

function Doubts.reconcile_failed(call)
  call.checks = call.checks + 1
  if call.checks >= RECONCILE_TRIES then return Doubts.declare(call, call.error) end
  Jobs.wait(call, 'reconcile', now + settings.backoff * 2 ^ call.checks)
end

-- Keeps the token, so that an outcome which that attempt reports later is still recognised.
function Doubts.dismiss(call)
  call.former = call.doubt and call.doubt.token or call.former
  call.doubt, call.may_have_run, call.step, call.gives_up, call.interval = nil, nil, nil, nil, nil
end

function Doubts.begin_check(call)
  call.asked, call.doubt.overlapped = now, Doubts.may_be_running(call) or nil
end

-- `reconcile` found no trace of the write.
function Doubts.reconcile_found_nothing(call)
  if call.asked < call.doubt.quiet then return Jobs.wait(call, 'reconcile', call.doubt.quiet) end
  if call.doubt.started_a_job or Doubts.may_be_running(call) then return Doubts.declare(call, call.error) end
  if call.doubt.overlapped then return Jobs.wait(call, 'reconcile', now + settings.lease) end
  Doubts.dismiss(call)
  Calls.retry(call, call.error)
end

function Doubts.resolve(call, result)
  Doubts.dismiss(call)
  if not call.unresolved then return end
  local run = call.run
  call.unresolved, run.unresolved = nil, run.unresolved - 1
  Records.changed(run)
  Buffer.zset(P .. 'attention')[call.id] = false
  if call.joined then Locks.resolve(call, result) end
end

-- An attempt that was given up on reports after all. `verdict` is its outcome's kind.
function Doubts.late_outcome(call, token, verdict, result, may_be_running)
  local is_result = verdict == 'succeeded' or verdict == 'failed'
  if call.doubt and call.doubt.token == token then
    Records.changed(call)
    if is_result then
      Jobs.revoke(call)
      call.state, call.doubt, call.former = 'unknown', nil, nil
      Calls.finish(call, verdict, result)
      notice('late_result', call.id, verdict)
    elseif DID_NOTHING[verdict] and call.effect == 'write' and not call.gives_up then
      Jobs.revoke(call)
      call.state = 'unknown'
      Calls.finish(call, 'failed', Wording.not_run('its worker stalled, and has since reported that nothing happened'))
    elseif call.doubt.running and not may_be_running then
      local doubt = call.doubt
      doubt.running, doubt.quiet, doubt.started_a_job = nil, now + settings.lease, verdict == 'pending' or nil
      if call.joined and call.state == 'unknown' then Doubts.release_key(call) end
    end
  elseif call.former == token and is_result then
    call.former = nil
    if verdict == 'succeeded' and call.state ~= 'running' and not Calls.FINAL[call.state] then
      return Calls.finish(call, verdict, result)
    end
    call.late = verdict
    Records.changed(call)
    Records.set(call.run, 'l:' .. call.name, result)
    Events.of_call(call, 'call.late', '"state":"' .. verdict .. '"')
    notice('late_result_after_decision', call.id, verdict)
  end
end
