-- What a client does to runs and conversations.

function ops.start_run(a)
  if may_have_archived() then  -- an id that toolq made leaves no marker, so only the database knows it
    local run = a.start.record
    a.start.may_be_archived = run.is_given_back and not a.is_new or a.is_resent and not Archive.is_callers_id(run)
  end
  return Starts.start(a.start)
end

-- Outcomes: done, unchanged (it had ended), missing.
function ops.cancel_run(a)
  return Runs.decide_once(a.token, function()
    local run = Records.run(a.id)
    if not run then return 'missing' end
    if run.ended then return 'unchanged' end
    run.in_line = nil  -- the line passes over it
    Runs.finish(run, 'cancelled', 'cancelled')
    return 'done'
  end)
end

local function refusal_to_resume(run)
  if run.parent then return 'is_child' end
  if run.reply then return 'by_model' end
  if is_erasing and Erasures.cover(run) then return 'erasing' end
  if run.state ~= 'failed' or run.external and not run.tool then return 'not_failed' end
  if not run.closed then return 'not_closed' end
  if archive and run.number <= (tonumber(redis_call('HGET', P .. 'meta', 'adopted')) or 0) then return 'adopted' end
  for turn = 1, run.tool and run.turn or 0 do  -- a late report may have reopened a call from before a retry
    local call = Records.job_of(run, turn .. ':0')
    local has_acted = call.writes and not (call.resolution and call.resolution.action == 'failed')
    if call.unresolved or call.doubts or has_acted or call.state == 'succeeded' then return 'in_doubt' end
  end
  return run.thread and (Conversations.get(run.thread) or {}).last ~= run.id and 'moved_on'
end

-- Resumes a failed run at its next turn, or with a new call of its tool. Outcomes: done, missing, or a refusal.
function ops.retry_run(a)
  return Runs.decide_once(a.token, function()
    local run = Records.run(a.id)
    if not run then return 'missing' end
    local refusal = refusal_to_resume(run)
    if refusal then return refusal end
    Runs.keep(run)
    Conversations.take_back_prompt(run)
    run.closed, run.ended, run.reason, run.cause, run.gave_up, run.allowance = nil, nil, nil, nil, nil, nil
    if run.funds then run.funds = nil end
    run.resumed = (run.resumed or 0) + 1
    Events.add(run, 'run.resumed', '', '')
    if run.tool then Starts.call_again(run) end
    if run.thread then Conversations.activate(run) else Runs.begin(run) end
    return 'done'
  end)
end

-- Returns the run's outcome if it is over or stalled. Unless it is over, its end will be pushed to `inbox`.
function ops.watch_run(a)
  local run = Records.run(a.id)
  if not run then return nil end
  if not Runs.is_over(run) then Events.watch(run, a.inbox, 'end') end
  return {outcome = (Runs.is_over(run) or run.stalled) and Views.outcome(run, Records.attach) or nil}
end

-- Outcomes: done, missing, live (a run, a hook or an unknown call is outstanding).
-- `a.remains` is whose it was, if the archive has runs of it and Redis has lost it.
function ops.delete_conversation(a)
  return Runs.decide_once(a.token, function()
    local conversation = Conversations.get(a.id)
    local found = conversation or has_archive and (Archive.conversation(a.id) or Erasures.get('c' .. a.id) or a.remains)
    if not found or found.tenant ~= (a.tenant or found.tenant) then return 'missing' end
    if tonumber(found.live or 0) > tonumber(found.scheduled or 0) then return 'live' end
    local tenant, earlier = found.tenant ~= '' and found.tenant or nil, has_archive and Erasures.get('c' .. a.id)
    if may_have_archived() and earlier and earlier.tenant ~= tenant then return 'archived_namesake' end
    if may_have_archived() and not a.is_checked then return 'archived_first' end
    if conversation then Conversations.delete(a.id) end
    if has_archive then
      write('HDEL', Archive.CONVERSATIONS, a.id)
      Erasures.begin('c' .. a.id, tenant)
    end
    return 'done'
  end)
end

-- Does some more of a deletion. Returns true if it was still going on, and then what is left to the archive.
function ops.continue_deletion(a)
  local is_deleting = (Conversations.get(a.id) or {}).deleting ~= nil
  if is_deleting then Conversations.delete(a.id) end
  return is_deleting or is_erasing and Erasures.get('c' .. a.id) or false
end
