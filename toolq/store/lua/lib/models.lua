-- A turn whose model depends on the run or on an outage. Its orchestrator names the endpoint, in ops/models.lua.
--
-- A history is never rewritten. Its `stints` say which entries earlier models wrote, and in which format.

local FAILURES_TO_MOVE = 3  -- of replies that were broken off or malformed
local LOCKED_OUT = {[401] = true, [403] = true, [404] = true}

-- Makes this model the history's author. Returns whether that changes how the entries so far are sent.
function Models.hand_over(run, format, author)
  if run.format == format and run.author == author then return false end
  local length, stints = Buffer.length(P .. 'history:' .. run.history), run.stints or {}
  local last = stints[#stints]
  local is_imported = length == run.imported and not last and not run.author and run.format == format
  local has_moved = length > 0 and not is_imported
  if last and last.ends == length then  -- the author that it leaves has written nothing
    if last.format == format and last.author == author then table.remove(stints) end
  elseif has_moved then
    if #stints > 1 and stints[#stints - 1].format == last.format then table.remove(stints, #stints - 1) end
    stints[#stints + 1] = {ends = length, format = run.format, author = run.author}
  end
  run.format, run.author, run.stints = format, author, unless_empty(stints)
  if has_moved then run.moved_in, run.reread = run.turn, length end
  Records.changed(run)
  if run.thread then Conversations.note_author(run) end
  return has_moved
end

-- A summary has taken over those that end by `keeps`. The last stays, since it says where the author's entries begin.
function Models.drop_stints(run, keeps)
  local stints, kept = run.stints or {}, {}
  for i, stint in ipairs(stints) do
    if stint.ends > keeps or i == #stints then kept[#kept + 1] = stint end
  end
  if #kept == #stints then return end
  run.stints = kept
  Records.changed(run)
  if run.thread then Conversations.note_author(run) end
end

function Models.limits(turn)
  local found = {}
  for i, name in ipairs(turn.limits or {}) do found[i] = Permits.named(name, turn.run.tenant) end
  return unless_empty(found)
end

-- What a fallback cannot take must not fail a run that could wait for the first model. A reply that was paid for stands.
local function is_beyond_a_fallback(turn, a)
  if not (turn.is_fallback and (a.setback == 'fail' or a.setback == 'refused')) then return false end
  return LOCKED_OUT[a.status] or a.reason == 'configuration' or a.setback == 'refused' and not a.bill
end

local function report_outage(turn, status, is_certain)
  turn.counted = turn.counted or {}
  turn.saw_outage, turn.counted[turn.endpoint] = turn.counted[turn.endpoint], true
  Breakers.report_outage(turn, status, is_certain)
end

local function pass_over(turn)
  turn.passed_over, turn.limits = turn.passed_over or {}, nil
  table.insert(turn.passed_over, turn.choice)
end

-- Deals with a setback, as release_turn is told of it, if there is another model to try. Returns whether it did.
function Models.move_on(turn, a)
  if a.setback == 'no_model' then
    turn.passed_over = nil
    Turns.wait_out(turn)
    return true
  end
  if not (turn.choice and turn.permits) then return false end
  if a.setback == 'retry' and ((turn.failures or 0) + 1) % FAILURES_TO_MOVE == 0 then pass_over(turn) end
  if a.setback == 'throttled' and a.after then
    Permits.pause_for(Permits.get(turn.endpoint), a.after)
  elseif a.setback == 'outage' or a.setback == 'throttled' or a.setback == 'spent' then
    report_outage(turn, a.status, a.setback == 'spent')
  elseif not is_beyond_a_fallback(turn, a) then
    return false
  elseif LOCKED_OUT[a.status] then  -- a 403 or a 404 may be about this one request
    report_outage(turn, a.status, a.status == 401)
  end
  pass_over(turn)
  Turns.offer_again(turn)
  return true
end
