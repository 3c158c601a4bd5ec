-- A run and its jobs live in one hash. Each record is decoded once a batch, and encoded once if it changed.
-- Derived fields (run.key, job.id, job.run...) sit in a metatable, which the encoder does not see.

local runs, changed = {}, {}

function Records.changed(record) changed[record] = true end

function Records.adopt_run(run)
  local scope = run.conversation and 'c:' .. run.conversation or 'r:' .. run.id
  runs[run.id] = setmetatable(run, {__index = {key = P .. 'run:' .. run.id, scope = scope, jobs = {}}})
  return run
end

function Records.run(id)
  if runs[id] then return runs[id] end
  local raw = redis_call('HGET', P .. 'run:' .. id, 'run')
  return raw and Records.adopt_run(decode(raw)) or nil
end

function Records.forget(run) runs[run.id] = nil end

-- Job names: "<turn>:<position>" for a call, "turn:0" for the run's turns, "on_end:<n>" and "on_attention:<n>".
function Records.adopt_job(run, name, job)
  local kind = name == 'turn:0' and Turns or name:byte() == 111 and Hooks or Calls
  run.jobs[name] = setmetatable(job, {__index = {run = run, name = name, id = run.id .. ':' .. name, kind = kind}})
  return job
end

function Records.job_of(run, name)
  if run.jobs[name] then return run.jobs[name] end
  local raw = redis_call('HGET', run.key, 'j:' .. name)
  return raw and Records.adopt_job(run, name, decode(raw)) or nil
end

function Records.job(id)
  local run_id, name = id:match('^(.*):([^:]+:[^:]+)$')
  local run = run_id and Records.run(run_id)
  return run and Records.job_of(run, name) or nil
end

function Records.call(id)
  local job = Records.job(id)
  return job and job.kind == Calls and job or nil
end

function Records.get(run, field) return Buffer.read(run.key, field) end
function Records.set(run, field, value) Buffer.hash(run.key)[field] = value end

-- A prompt or a result. A long one that the history holds intact is kept only there, behind a pointer.
local last_key, last_index, last_entry
function Records.value(run, field)
  local value = Records.get(run, field)
  if not value or value:byte() ~= 64 then return value or '' end
  local kind, index, offset, length = value:match('^@(.)(%d+),(%d+),(%d+)$')
  local key = P .. 'history:' .. run.scope
  if key ~= last_key or index ~= last_index then
    last_key, last_index, last_entry = key, index, redis_call('LINDEX', key, index)
  end
  return last_entry and kind .. last_entry:sub(offset + 1, offset + length) or ''
end

-- Snapshots are lines of JSON. Arguments come last: a model may have put line breaks in them.
function Records.run_snapshot(run, with_input)
  local lines = {encode(run), Records.get(run, 'memo') or '', Records.get(run, 'answer') or ''}
  if with_input then
    lines[4], lines[5] = Records.get(run, 'context') or '', Records.get(run, 'title') or ''
  end
  return concat(lines, '\n')
end

function Records.call_snapshot(call)
  local run, name = call.run, call.name
  return concat({
    encode({id = call.id, agent = run.agent, tenant = run.tenant, conversation = run.conversation}),
    encode(call),
    Records.value(run, 'r:' .. name),
    call.late and Records.get(run, 'l:' .. name) or '',
    call.progressed and Records.get(run, 'g:' .. name) or '',
    Records.get(run, 'a:' .. name) or '',
  }, '\n')
end

function Records.save_changes()
  for record in pairs(changed) do
    if record.run then
      Buffer.hash(record.run.key)['j:' .. record.name] = encode(record)
    else
      Buffer.hash(record.key).run = encode(record)
    end
  end
  changed = {}
end
