-- What an orchestrator does: claim a turn, stream its text, and commit or give back.

local function held_turn(a)
  local turn = Records.job(a.id, 'turn')
  if turn and Jobs.holds(turn, a.token) then return turn end
  if turn and a.op ~= 'stream_text' then Spending.count_late(turn.run, a.token, a.bill) end
end

-- Returns what the request is made of, or nothing if there is nothing to claim.
-- The caller already has the history entries before `known`, of the run whose nonce it names.
function ops.claim_turn(a)
  local turn = Records.job(a.id, 'turn')
  if turn and turn.list and turn.run.parent and Trees.withdraw_if_abandoned(turn.run) then return nil end
  local claim = turn and Jobs.claim(turn, a.token, a.worker)
  if not claim then return nil end
  local run = turn.run
  if not run.pin then return {run = run, first_entry = 0, system = run.has_system and Records.attach(run, 'system')} end
  if claim == 'new' then
    turn.started = now
    if turn.gives_up or turn.is_last_try then turn.is_last_try = turn.gives_up and now >= turn.gives_up end
    Events.add(run, 'turn.started', '', '"turn":' .. quoted[run.turn + 1] .. ',"worker":' .. quoted[a.worker])
  end
  if run.reread and a.known <= run.reread then a.known = 0 end
  local first = math.max(a.nonce == run.nonce and a.known or 0, run.sent_from or 0)
  local unread = (run.thread or run.owes) and Conversations.owed(run.history) or {}
  if run.turn == 0 then unread[#unread + 1] = {state = 'prompt', value = Records.attach(run, 'prompt')} end
  local allowance, funds = Spending.left(run)
  return {
    run = run, memo = Records.attach(run, 'memo'), system = run.has_system and Records.attach(run, 'system'),
    first_entry = first, entries = Runs.attach_history(run.history, first),
    answers = unless_empty(Turns.answers(run, unread)), rated = Limits.rated(turn),
    is_last_try = turn.is_last_try, allowance = allowance, funds = funds,
    failures = turn.failures, passed_over = turn.passed_over,
  }
end

-- A run that was delayed gets its agent as the code now has it, and its turn is offered again.
function ops.pin_run(a)
  local turn = held_turn(a)
  if not turn then return nil end
  local run = turn.run
  Index.has_pin(a.hash, a.pin)
  run.pin, run.model, run.prefix = a.hash, a.model, a.prefix
  run.reads_results = a.reads_results
  Records.changed(run)
  Index.hold_pin(run)
  if run.thread then Conversations.rebase(run) end
  Turns.close(turn)
  Turns.queue(run)
end

local function add_text(turn, text)
  turn.said = (turn.said or 0) + 1
  Records.changed(turn)
  Events.add(turn.run, 'text', '', '"turn":' .. turn.run.turn + 1, payload(text))
end

-- Appends piece number `index` of the reply's text. Returns whether anyone is listening.
function ops.stream_text(a)
  local turn = held_turn(a)
  if not turn then return false end
  if not turn.said then Turns.note_answer(turn) end
  if a.index == (turn.said or 0) then add_text(turn, a.text) end
  return Events.listened_to(turn.run)
end

-- Appends to the history and publishes the calls, or ends the run (`ending` is "succeeded" or "failed").
-- `pointers` replace values that the new entries hold intact. A stale attempt changes nothing.
function ops.commit_turn(a)
  local turn = held_turn(a)
  if not turn then return false end
  local run, calls = turn.run, a.calls or {}
  if not turn.said then Turns.note_answer(turn) end
  if a.text then add_text(turn, a.text) end
  Turns.close(turn)
  for _, entry in ipairs(a.entries or {}) do Buffer.append(P .. 'history:' .. run.history, payload(entry)) end
  if run.thread or run.owes then Journal.delete(P .. 'unread:' .. run.history) end
  if a.kept then Results.keep(run, a.kept) end
  for at, pointer in pairs(a.pointers or {}) do
    Records.set(run, at == 'prompt' and at or 'r:' .. run.turn .. ':' .. at, payload(pointer))
  end
  Records.set(run, 'memo', payload(a.memo))
  Spending.count(run, a.bill)
  if a.tokens or run.tokens then Conversations.note_extent(run, run.sent_from, a.tokens) end
  run.turn, run.allowance = run.turn + 1, run.allowance or a.allowance
  Events.add(run, 'turn.ended', '', '"turn":' .. run.turn .. ',"calls":' .. #calls .. Spending.in_event(a.bill))
  Calls.store(run, calls)
  if not a.ending then
    Calls.launch(run)
    return true
  end
  Records.set(run, 'answer', payload(a.answer))
  if a.value and Trees.parent(run).delegates then
    Records.set(run, 'r:run', payload(a.value))
    Records.set(run, 'x:run', payload(a.excerpt))
  end
  if a.note then
    run.cause = 'reported'
    Records.set(run, 'n:run', payload(a.note))
  end
  Runs.finish(run, a.ending, a.reason)
  return true
end

-- A step of compaction, in place of the turn, which is then queued again. With a `summary`, requests hold the entries
-- from `keeps` on. With a `note`, the step has spent a budget. A stale attempt changes nothing.
function ops.commit_compaction(a)
  local turn = held_turn(a)
  if not turn then return end
  local run = turn.run
  Turns.note_answer(turn)
  Turns.retract(turn)
  Records.set(run, 'memo', payload(a.memo))
  Spending.count(run, a.bill)
  for _, entry in ipairs(a.leftovers or {}) do Buffer.append(P .. 'history:' .. run.history, payload(entry)) end
  if a.leftovers then Journal.delete(P .. 'unread:' .. run.history) end
  if a.summary then
    Buffer.append(P .. 'history:' .. run.history, payload(a.summary))
    Conversations.note_extent(run, a.keeps, nil)
    Models.drop_stints(run, a.keeps)
    run.reread = run.stints and Buffer.length(P .. 'history:' .. run.history)  -- conversion depends on where it starts
    local tokens = a.bill and a.bill.usage.input_tokens + a.bill.usage.output_tokens or 0
    Events.add(run, 'turn.compacted', '', '"turn":' .. run.turn + 1 .. ',"tokens":' .. tokens .. Spending.in_event(a.bill))
  end
  if a.note then
    Jobs.note_trouble(turn, 'reported', payload(a.note))
    Turns.fail(turn, a.reason)
  else
    Turns.close(turn)
    Turns.queue(run)
  end
end

-- What a summary is to list. After the first page, only more doubts.
function ops.get_ledger(a)
  local run, ledger = Records.run(a.id), {}
  if not run then return nil end
  if not a.after then ledger.counts, ledger.writes = Ledger.read(run) end
  ledger.doubts, ledger.next = Ledger.doubts(run, a.after)
  return ledger
end

-- The attempt gave no turn. See Setback in core/claims.py.
function ops.release_turn(a)
  local turn = held_turn(a)
  if not turn then return end
  Turns.retract(turn)
  Spending.count(turn.run, a.bill)
  if a.memo then Records.set(turn.run, 'memo', payload(a.memo)) end
  if a.note then Turns.note_failure(turn, 'reported', payload(a.note), payload(a.error), a.bill) end
  if (turn.endpoint or a.setback == 'no_model') and Models.move_on(turn, a) then return end
  if a.setback == 'handback' then
    Turns.offer_again(turn)
  elseif a.setback == 'fail' or a.setback == 'refused' or a.setback == 'spent' then
    turn.run.was_refused = a.setback == 'refused' or nil
    Turns.fail(turn, a.reason)
  elseif a.setback == 'retry' then
    Turns.retry(turn, a.after)
  else
    if a.setback == 'outage' then Breakers.report_outage(turn, a.status) end
    for _, id in ipairs(a.setback == 'throttled' and a.after and turn.permits or {}) do
      if id == turn.endpoint or not (turn.endpoint or Permits.get(id).rule.breaker) then
        Permits.pause_for(Permits.get(id), a.after)
      end
    end
    Turns.wait_out(turn, a.after)
  end
end
