-- What every transition shares. script.py joins the files into one script, which runs a batch of transitions
-- (ops/) on top of modules (lib/NAME.lua is the table Name). core/stored.py declares the records' fields.
--
-- A batch's arguments are the caller's settings and its operations, both in JSON. The rest are payloads: whatever a
-- user, a model or a tool wrote. Lua never looks inside one. Times are milliseconds on the store's clock.
--
-- A file's top level runs once for many batches with the same settings (see library.lua). So whatever a batch
-- changes there is set by `begin` or in `each_batch`.
--
-- Setting a field that a table lacks makes Lua grow it, even for nil. So the usual path tests before it clears.

local redis_call, encode, decode, concat = redis.call, cjson.encode, cjson.decode, table.concat
local settings = decode(settings_json)
local P = settings.prefix
local UPKEEP_GAP = settings.lease / 4  -- a longer pause in upkeep may have been an outage
local OVERHEAD = settings.overhead or 0  -- that encryption adds to a payload's length

-- `reset` runs now, and after every batch.
local resets = {}
local function each_batch(reset)
  resets[#resets + 1] = reset
  reset()
end

local workers_have, app_has, archive, has_archive, is_erasing, wall, saved_wall, clock, now, NOW, last_ticket, argv

-- Returns an error if the batch may not run.
local function begin(arguments)
  local stored = redis_call(
    'HMGET', P .. 'meta', 'store', 'ticket', 'on_end', 'on_attention', 'clock', 'wall', 'format', 'skipped', 'has_tenants',
    'keyring_version', 'archive', 'erasing')
  -- The store has been replaced, emptied or migrated since this connection opened it.
  if stored[1] ~= settings.store or stored[7] ~= settings.format then return 'REOPEN it has changed' end
  if stored[10] ~= (settings.keyring or false) then return 'REOPEN its keys have changed' end
  workers_have, app_has = {on_end = stored[3] == '1', on_attention = stored[4] == '1'}, {tenants = stored[9] == '1'}
  -- The identity of the store's archive: "?" until its database has been reached, and empty once it has been detached.
  archive, is_erasing = stored[11], stored[12]
  has_archive = archive and archive ~= ''
  last_ticket, argv = tonumber(stored[2]) or 0, arguments

  -- Time never runs backwards. After the server's clock has stepped back, this one goes on from where it was,
  -- a little slow until the two agree.
  local time = redis_call('TIME')
  wall, saved_wall = time[1] * 1000 + math.floor(time[2] / 1000) + (stored[8] or 0), tonumber(stored[6])
  local passed = math.max(math.min(wall - (saved_wall or wall), settings.lease), 0)
  clock = math.max(wall, (tonumber(stored[5]) or 0) + passed * 0.99)
  now = math.floor(clock)
  NOW = tostring(now)
end

local function may_have_archived() return has_archive and archive ~= '?' end

local function save_clock()
  if wall == saved_wall then return end
  local meta = Buffer.hash(P .. 'meta')
  meta.clock, meta.wall = clock == now and NOW or clock, wall == now and NOW or wall
end

-- Tickets give runs, turns and waiting jobs one order of arrival.
local function ticket()
  last_ticket = last_ticket + 1
  Buffer.hash(P .. 'meta').ticket = last_ticket
  return last_ticket
end

local function lift_tickets(highest)
  if highest > last_ticket then last_ticket, Buffer.hash(P .. 'meta').ticket = highest, highest end
end

local QUOTING = {__index = function(known, value)
  known[value] = encode(value)
  return known[value]
end}

-- `quoted` has the JSON of what a batch writes again and again. cjson and tostring both cost more than a look-up.
local attached, quoted, warnings, effort
each_batch(function() argv, attached, quoted, warnings, effort = nil, {}, setmetatable({}, QUOTING), {}, 0 end)

-- In JSON a payload is its number: among the arguments in a request, and among `attached` in a reply.
local function payload(number) return number and argv[number + 2] end

local function attach(bytes)
  if not bytes then return nil end
  attached[#attached + 1] = bytes
  return #attached
end

-- cjson writes an empty list as {}, so a reply leaves it out.
local function unless_empty(list) return list[1] and list end

-- What an operator should hear of. The calling process logs it.
local function warn(what, subject, detail, trouble)
  warnings[#warnings + 1] = {what = what, subject = subject, detail = detail, trouble = trouble}
end

-- Roughly how many jobs the batch has moved. Past a budget, what can be left for the next batch is.
local function spend(amount) effort = effort + amount end
local function is_spent() return effort > 2000 end

-- Any change that is not buffered goes through here, so that a fault can undo it.
local function write(...) return Journal.write(...) end

if settings.rewriting_to then
  redis_call = function(...)
    Stale.watch(...)
    return redis.call(...)
  end
end
