-- What model requests used and cost: see Bill in core/claims.py. Money is whole nanodollars. Records keep it as a
-- string, since cjson rounds a number to 14 digits.
--
-- A batch of transitions adds its bills to a short log, with one command. Whoever fills the log, or wants to read,
-- posts it to the accounts (accounts.lua). So does upkeep on each new day, so the log can expire with its day.

local LONGEST_LOG = 128
local bills
each_batch(function() bills = {} end)

local function whole(number) return string.format('%.0f', number) end

function Spending.plus(amount, change) return whole((amount or 0) + change) end

local function lineage(run) return run.parent and Trees.lineage(run) or {run} end

-- What is left of the tightest budgets over it, its own included: tokens, and money.
function Spending.left(run)
  local tokens, funds
  for _, each in ipairs(lineage(run)) do
    if each.allowance then tokens = math.min(tokens or math.huge, each.allowance) end
    if each.funds then funds = math.min(funds or math.huge, tonumber(each.funds)) end
  end
  return tokens, funds and whole(funds)
end

local function counts(used)
  return {used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens}
end

function Spending.count(run, bill)
  if not bill then return end
  local used = counts(bill.usage)
  if bill.budget and not run.funds then run.funds = whole(bill.budget) end
  for _, each in ipairs(lineage(run)) do
    each.usage = each.usage or {0, 0, 0, 0}
    for i, tokens in ipairs(used) do each.usage[i] = each.usage[i] + tokens end
    if each.allowance then each.allowance = each.allowance - used[1] - used[2] end
    if bill.cost then each.cost = Spending.plus(each.cost, bill.cost) else each.unpriced = true end
    -- Nothing is known to be left after an unknown cost.
    if each.funds then each.funds = bill.cost and Spending.plus(each.funds, -bill.cost) or '0' end
    Records.changed(each)
  end
  local tally = {bill.requests, used[1], used[2], used[3], used[4], bill.cost or 0, bill.cost and 0 or bill.requests}
  bills[#bills + 1] = cmsgpack.pack({math.floor(now / 86400000), run.tenant or '', run.agent .. ' ' .. bill.model, tally})
end

-- More members for the event of the attempt.
function Spending.in_event(bill)
  if not bill then return '' end
  return ',"bill":[' .. quoted[bill.model] .. ',' .. (bill.cost and whole(bill.cost) or 'null') .. ','
    .. concat(counts(bill.usage), ',') .. ']'
end

local function count_unbilled(run, change)
  local root = Records.root(run)
  local count = (root.unbilled or 0) + change
  root.unbilled = count > 0 and count or nil
  Records.changed(root)
end

-- The attempt is being taken from its orchestrator, which may yet say what it had used.
-- One that only gives a delayed run its agent asks no model.
function Spending.await_bill(turn)
  if turn.state ~= 'running' or not turn.run.pin then return end
  Records.set(turn.run, 'unbilled:' .. turn.token, '1')
  count_unbilled(turn.run, 1)
end

-- From an attempt that holds no lease: it was taken away, or this is a replay and has been counted.
function Spending.count_late(run, token, bill)
  if not Records.get(run, 'unbilled:' .. token) then return end
  Records.set(run, 'unbilled:' .. token, nil)
  count_unbilled(run, -1)
  Spending.count(run, bill)
  local root = Records.root(run)
  if root.batch then Batches.count_run(root, root.state, true) end
end

Spending.LOG = P .. 'usage-log'

-- Returns the log's length, if it has grown.
function Spending.write_log()
  local length = bills[1] and write('RPUSH', Spending.LOG, unpack(bills))
  if length == #bills then Journal.expire(Spending.LOG, Accounts.expiry(Accounts.today())) end
  bills = {}
  return length
end

function Spending.save()
  if (Spending.write_log() or 0) >= LONGEST_LOG then Accounts.post() end
end
