-- A run, its jobs and their payloads live in one hash. Each record is decoded once a batch, and encoded once
-- if it changed. Derived fields (run.key, job.id, job.run...) sit in a metatable, which the encoder does not see.

local LARGE = 16384
local runs, changed
each_batch(function() runs, changed = {}, {} end)

function Records.changed(record) changed[record] = true end

-- A run's `scope` is whose doubts it shares: its conversation's or its tree's. Its `thread` is the conversation in
-- which it takes its turn, if it does, and `history` is then that conversation's.
function Records.adopt_run(run)
  local scope = run.conversation and 'c:' .. run.conversation or 'r:' .. (run.root or run.id)
  local thread = not (run.tool or run.parent) and run.conversation or nil
  runs[run.id] = setmetatable(run, {__index = {
    key = P .. 'run:' .. run.id, scope = scope, thread = thread, history = thread and scope or 'r:' .. run.id, jobs = {},
  }})
  return run
end

function Records.run(id)
  if runs[id] then return runs[id] end
  local raw = redis_call('HGET', P .. 'run:' .. id, 'run')
  local run = raw and decode(raw)
  -- A large tree moves in several steps, and it is in Redis just when its root is.
  if not run or has_archive and run.root and not Records.run(run.root) then return nil end
  return Records.adopt_run(run)
end

function Records.root(run) return run.root and Records.run(run.root) or run end

function Records.forget(run)
  runs[run.id], changed[run] = nil, nil
  for _, job in pairs(run.jobs) do changed[job] = nil end
end

-- A job's name is "<turn>:<position>" for a call, "turn:0" for the run's turns, and "<hook>:<number>".
function Records.adopt_job(run, name, job)
  local derived = {run = run, name = name, id = run.id .. ':' .. name, __index = false}
  derived.__index = derived
  run.jobs[name] = setmetatable(job, derived)
  return job
end

function Records.job_of(run, name)
  if run.jobs[name] then return run.jobs[name] end
  local raw = redis_call('HGET', run.key, 'j:' .. name)
  return raw and Records.adopt_job(run, name, decode(raw)) or nil
end

function Records.job(id, kind)
  local run_id, name = id:match('^(.*):([^:]+:[^:]+)$')
  local run = run_id and Records.run(run_id)
  local job = run and Records.job_of(run, name)
  return job and job.kind == (kind or job.kind) and job or nil
end

function Records.call(id) return Records.job(id, 'call') end

function Records.get(run, field)
  local pending = Buffer.pending(run.key, field)
  if pending == nil then return redis_call('HGET', run.key, field) or nil end
  return pending or nil
end

function Records.set(run, field, bytes)
  if bytes and #bytes > LARGE and not run.has_large then run.has_large, changed[run] = true, true end
  Buffer.hash(run.key)[field] = bytes or false
end

-- Puts a field in the reply. Lua is slow to copy a large one, so the caller is told to read that itself.
function Records.attach(run, field)
  local pending = Buffer.pending(run.key, field)
  local size = run.has_large and (pending and #pending or pending == nil and redis_call('HSTRLEN', run.key, field))
  return attach(size and size > LARGE and {size, 'HGET', run.key, field} or Records.get(run, field))
end

function Records.save_changes()
  for record in pairs(changed) do
    if record.kind then
      Buffer.hash(record.run.key)['j:' .. record.name] = encode(record)
    else
      Buffer.hash(record.key).run = encode(record)
    end
    if has_archive and (record.run or record).closed then Archive.note_change(record.run or record) end
  end
  changed = {}
end
