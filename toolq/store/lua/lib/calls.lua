-- A call's way from the model's turn to its one result: screen (guard and approval), key, permit, attempts.
-- call.step says what its next attempt does: "compare", "screen", "poll", "reconcile", or (nil) run the tool.
-- call.joined means that the turn has counted it; that happens once, whatever is learnt afterwards.
--
-- A result is a table. It has a `value`, with an `excerpt` if the model cannot read it all; or else a `reason`,
-- where the store has decided. core/told.py puts a reason into words.

local WRITES = {idempotent = true, write = true}
Calls.FINAL = {succeeded = true, failed = true, denied = true, cancelled = true}

function Calls.reason(code) return {reason = {code = code}} end

function Calls.result_in(arguments)
  return arguments.value and {value = payload(arguments.value), excerpt = payload(arguments.excerpt)}
end

-- Whether the attempt that it is on, or is about to make, may take effect.
function Calls.is_writing(call) return not call.step and WRITES[call.effect] and not call.dry end

-- A call that an operator retried goes on even if its run has ended.
function Calls.is_wanted(call) return call.run.state == 'running' or call.joined end

function Calls.of_turn(run, width)
  local calls = {}
  for position = 0, (width or run.width or 0) - 1 do
    calls[position + 1] = Records.job_of(run, quoted[run.turn] .. ':' .. quoted[position])
  end
  return calls
end

-- Most of the time nothing is in doubt, and then repeats.lua is never loaded.
local has_doubts
each_batch(function() has_doubts = nil end)
function Calls.note_doubts() has_doubts = true end

function Calls.could_repeat(call)
  if call.effect == 'read' or call.dry or call.may_have_run or call.steps then return false end
  if has_doubts == nil then has_doubts = redis_call('EXISTS', P .. 'doubts') == 1 end
  return has_doubts
end

function Calls.deny_if_repeat(call)
  local refusal = Calls.could_repeat(call) and Repeats.refusal(call)
  if refusal then Calls.finish(call, 'denied', refusal) end
  return refusal
end

local function await_person(call, what, timeout)
  Jobs.wait(call, what, now + timeout)
  Keys.leave(call)  -- other runs do not wait behind a person
  Attention.add(call, what)
  Hooks.queue(call.run, 'on_attention', call)
end

-- Whether it is clear of every doubt. If not, it has been denied, or sent to be compared or approved, or to wait.
function Calls.is_clear(call)
  if not Calls.could_repeat(call) or call.step == 'compare' then return true end
  if Calls.deny_if_repeat(call) then return false end
  if Repeats.must_compare(call) then
    call.step, call.step_after = 'compare', call.step
    Keys.join(call)  -- or a later call, which needs no comparing, would overtake it
    Limits.offer(call)
    return false
  end
  if Runs.is_by_code(call.run) then
    if not Repeats.has_doubted_key(call) then return true end
    Keys.await_doubt(call)
    return false
  end
  if call.step or call.approval or call.attempts or not Repeats.repeats_an_error(call) then return true end
  Jobs.note_trouble(call, 'repeats_an_error')
  await_person(call, 'approval', call.approval_timeout)
  return false
end

-- Moves it on from wherever it has got to.
function Calls.advance(call)
  if call.follows then call.follows = nil end
  if call.places and not call.step then Permits.free_from_task(call) end
  if not Calls.is_clear(call) then return end
  if call.step == 'screen' or call.step == 'compare' then
    if call.key then Keys.join(call) end
    Limits.offer(call)
  elseif not call.key or Keys.acquire(call) then
    Limits.offer(call)
  elseif call.wait ~= 'key' then
    Jobs.wait(call, 'key')
  end
end

function Calls.requeue(call)
  if call.contradicted then return Doubts.reopen(call) end
  if Calls.is_wanted(call) then return Calls.advance(call) end
  Calls.refuse(call, 'cancelled', Calls.reason('cancelled'))
end

-- Lets the next of a chain go, once no attempt of this call can overtake it.
-- A follower may be denied at once, and so lead on the next. That is a loop here, not a recursion.
local leaders
each_batch(function() leaders = nil end)
function Calls.admit_follower(call)
  if not call.follower or call.stragglers and call.state ~= 'unknown' and Stragglers.any_of(call) then return end
  if leaders then return table.insert(leaders, call) end
  leaders = {}
  while call do
    while call.follower and call.run.state == 'running' do
      call = Records.job_of(call.run, call.name:match('^%d+:') .. call.follower)
      if not call.joined then
        if call.follows then Calls.advance(call) end
        break
      end
    end
    call = table.remove(leaders)
  end
  leaders = nil
end

local function count_down(run)
  run.open = run.open - 1
  Records.changed(run)
  if run.open == 0 then Runs.continue(run) end
end

function Calls.record_end(call, state, result)
  local run = call.run
  Jobs.clear(call)
  if call.places then Permits.free_from_task(call) end
  if call.ended or call.counted then Stats.take_back_call(call) end
  call.state, call.ended = state, now
  if call.step or call.held then call.step, call.held = nil, nil end
  if call.reason or result.reason then call.reason = result.reason end
  if call.has_excerpt or result.excerpt then call.has_excerpt = result.excerpt and true end
  if result.value then Records.set(run, 'r:' .. call.name, result.value) end
  if result.excerpt then Records.set(run, 'x:' .. call.name, result.excerpt) end
  if run.reads_results then Results.note_end(call, result) end
  Events.of_call(call, 'call.ended', '"state":"' .. state .. '"')
  Stats.count_call(call)
  if run.batch then Batches.note_call(call) end
end

function Calls.join(call)
  local first_time = not call.joined
  call.joined = true
  if first_time then Calls.admit_follower(call) elseif call.run.owes then Conversations.correct(call) end
  if call.in_line then Keys.leave(call) end
  if first_time then count_down(call.run) end
end

function Calls.report_upwards(call)
  if call.effect ~= 'read' and (call.run.agent or call.run.parent) then Ledger.note(call) end
  if call.run.tool and call.run.closed then Runs.follow_call(call.run) end
  if call.run.parent then Trees.account(call) end
  if call.run.batch and call.run.ended then Batches.count_run(call.run, call.run.state) end
end

function Calls.finish(call, state, result)
  if call.contradicted then return Doubts.reopen(call) end
  if state ~= 'succeeded' and (call.steps or call.undoes) and Undoing.takes_over(call, state, result) then return end
  Calls.record_end(call, state, result)
  if call.doubted or call.unresolved then Doubts.resolve(call, result) end
  Calls.report_upwards(call)
  Calls.join(call)
  if call.run.closed then Runs.expire_if_done(call.run) end
end

-- It will not be run again. An earlier attempt may have taken effect, though: `cause` is then why none knows.
function Calls.refuse(call, state, result, cause)
  if call.may_have_run and not call.contradicted then return Doubts.declare(call, cause) end
  Calls.finish(call, state, result)
end

-- Stores a turn's calls. Each has its record and arguments, and its value if that is already decided.
function Calls.store(run, planned)
  run.width = #planned
  run.open, run.asked = run.width, ticket()
  for position, plan in ipairs(planned) do
    local call = Records.adopt_job(run, quoted[run.turn] .. ':' .. quoted[position - 1], plan.record)
    local state = call.state
    call.state, call.created = 'queued', now
    Records.changed(call)
    Records.set(run, 'a:' .. call.name, payload(plan.arguments))
    if plan.value then
      Calls.record_end(call, state, Calls.result_in(plan))
      call.joined, run.open = true, run.open - 1
    end
  end
end

function Calls.launch(run)
  local calls, leading = Calls.of_turn(run), {}
  local may_have_notices = (run.conversation or run.parent or run.has_notices or run.wonders) and not Runs.is_by_code(run)
  local noticed = may_have_notices and Notices.answers(run, calls) or {}
  for _, call in ipairs(calls) do
    local refusal = not call.joined and (noticed[call] or Calls.could_repeat(call) and Repeats.refusal(call))
    if refusal then
      Calls.record_end(call, 'denied', refusal)
      call.joined, run.open = true, run.open - 1
    end
    if call.key then call.ticket = ticket() end
    if not call.follows then
      leading[#leading + 1] = call
    elseif not call.joined then
      Jobs.note_wait(call, call.key and 'key' or 'earlier_call')
    end
  end
  run.open = run.open + 1  -- so that the turn does not end under the loop
  for _, call in ipairs(leading) do
    if call.joined then Calls.admit_follower(call) else Calls.advance(call) end
  end
  count_down(run)
end

-- The run has been cancelled, or has passed its deadline. A running write is left to finish.
function Calls.withdraw(call)
  if call.joined then return end
  if call.state == 'unknown' and (call.is_unwound or not call.steps) then return Doubts.stop_holding(call) end
  if call.state == 'running' and Calls.is_writing(call) then return end
  if call.state ~= 'unknown' and not call.ending then Jobs.revoke(call) end
  Calls.refuse(call, 'cancelled', Calls.reason(call.asked and 'unanswered' or 'cancelled'), 'run_ended')
end

function Calls.compared(call, approval_timeout)
  call.step, call.step_after, call.approval_timeout = call.step_after, nil, approval_timeout
  Calls.requeue(call)
end

function Calls.screened(call, key, approval_timeout)
  call.step, call.screened, call.screening = nil, (call.screened or '') .. call.screening, nil
  if key and call.key ~= key then  -- validation changed the value that the key is made of
    Keys.leave(call)
    call.key = key
  end
  if not approval_timeout or call.approval or not Calls.is_wanted(call) then return Calls.requeue(call) end
  if not Calls.deny_if_repeat(call) then await_person(call, 'approval', approval_timeout) end
end

-- The tool has returned a question. Its answer is the call's result.
function Calls.ask(call, question, timeout)
  call.asked, call.may_have_run, call.step = true, nil, nil
  Records.set(call.run, 'q:' .. call.name, question)
  if not Calls.is_wanted(call) then return Calls.finish(call, 'cancelled', Calls.reason('unanswered')) end
  await_person(call, 'answer', timeout)
end

-- A result that arrived (by webhook, say) while the tool was still running. Returns whether it stands.
-- "It did not happen" does not, if the attempt was interrupted: it may have acted since, and may yet.
function Calls.finish_early(call, outcome)
  local state, result = call.early, cmsgpack.unpack(Records.get(call.run, 'e:' .. call.name))
  call.early = nil
  Records.set(call.run, 'e:' .. call.name, nil)
  if state == 'failed' and (outcome.verdict == 'interrupted' or outcome.may_be_running) and Calls.is_writing(call) then
    call.overruled = true
    return false
  end
  if outcome.may_be_running then Doubts.expect_late_report(call, call.token) end
  Calls.finish(call, state, result)
  return true
end

-- The tool has started a job elsewhere. Waits for a webhook, or for the next poll.
function Calls.defer(call, timeout, interval)
  if not call.gives_up then call.held = nil end
  call.gives_up, call.interval = call.gives_up or now + timeout, interval or call.interval
  call.may_have_run, call.step = call.effect ~= 'read' or nil, call.interval and 'poll' or nil
  if not Calls.is_wanted(call) then return Calls.refuse(call, 'cancelled', Calls.reason('cancelled'), 'run_ended') end
  local due = math.min(call.interval and now + call.interval or math.huge, call.gives_up)
  Jobs.wait(call, call.interval and 'poll' or 'webhook', due)
end

local function on_unserved_timer(call)
  local served_until = Jobs.served_until(call.list and 'lane:' .. call.lane or 'tool:' .. call.tool)
  if served_until > now then return Limits.offer(call) end
  -- Before upkeep last came back from a gap, a worker may only have been cut off.
  local resumed = tonumber(redis_call('HGET', P .. 'meta', 'reap_from')) or 0
  local waited = now - math.max(call.unserved, served_until, resumed)
  if waited < settings.no_worker then
    Records.changed(call)
    return Jobs.wake_at(call, now + math.min(math.max(waited / 4, 500), 10000, settings.no_worker - waited))
  end
  Calls.refuse(call, 'failed', Calls.reason('no_worker'), 'no_worker')
end

function Calls.on_timer(call)
  if call.wait == 'approval' then
    call.approval = {action = 'expired', at = now}
    Attention.note_decided(call, 'approval', now)
    Calls.refuse(call, 'denied', Calls.reason('approval_expired'))
  elseif call.wait == 'answer' then
    Calls.finish(call, 'failed', Calls.reason('unanswered'))
  elseif call.wait == 'worker' then
    on_unserved_timer(call)
  elseif call.gives_up and now >= call.gives_up and call.step ~= 'reconcile' then
    Jobs.note_trouble(call, 'job_overdue')
    if call.effect == 'read' then Calls.finish(call, 'failed', Calls.reason('failed')) else Doubts.investigate(call) end
  else
    Calls.advance(call)
  end
end

function Calls.on_lost(call)
  if Calls.is_writing(call) then Stragglers.add(call, call.times_out) end
  Outcomes.apply(call, {verdict = 'interrupted', cause = 'worker_lost', may_be_running = true, is_lost = true})
end
