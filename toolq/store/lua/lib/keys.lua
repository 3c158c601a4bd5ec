-- Calls with one key run one at a time. A key is a line ordered by ticket; its holder is scored below all.
-- Of one turn's calls with a key, only the first is in line. The rest follow it (call.follower).

local function line(call) return P .. 'key:' .. call.key end

function Keys.join(call)
  if not call.key or call.in_line then return end
  call.in_line, call.ticket = true, call.ticket or ticket()
  redis_call('ZADD', line(call), call.ticket, call.id)
end

function Keys.acquire(call)
  Keys.join(call)
  if redis_call('ZRANGE', line(call), 0, 0)[1] ~= call.id then return false end
  redis_call('ZADD', line(call), -1, call.id)
  return true
end

function Keys.leave(call)
  if not call.in_line then return end
  call.in_line = nil
  redis_call('ZREM', line(call), call.id)
  while true do
    local first = redis_call('ZRANGE', line(call), 0, 0)[1]
    if not first then return end
    local head = Records.job(first)
    if head then return head.wait == 'key' and Calls.advance(head) end
    redis_call('ZREM', line(call), first)
  end
end
