-- A service's circuit breaker. While it is open, Permits.room lets only one probe through at a time.

local OUTAGES_TO_OPEN, FIRST_COOLDOWN, LONGEST_COOLDOWN = 5, 4, 120  -- cooldowns in units of the backoff

local function open_breaker(limit)
  local state = limit.state
  state.cooldown = math.min(state.cooldown and state.cooldown * 2 or FIRST_COOLDOWN, LONGEST_COOLDOWN)
  if not state.open then notice('breaker_opened', limit.id) end
  state.open = now + state.cooldown * settings.backoff
end

-- Feeds the breakers with what a running call saw of its service. Returns whether one is open.
-- A call counts once, so that one bad input cannot shut a service.
function Breakers.report(call, healthy)
  local open = false
  for _, id in ipairs(call.permits or {}) do
    local limit = Permits.get(id)
    local state = limit.state
    local is_probe = state.probe == call.id
    if healthy and state.outages and (is_probe or not state.open) then
      if state.open then notice('breaker_closed', limit.id) end
      state.outages, state.open, state.cooldown = nil, nil, nil
      Permits.save(limit)
    elseif not healthy and limit.rule.breaker and (is_probe or not (state.open or call.saw_outage)) then
      state.outages = (state.outages or 0) + 1
      if state.outages >= OUTAGES_TO_OPEN then open_breaker(limit) end
      Permits.save(limit)
    end
    if is_probe and not healthy then call.ticket = ticket() end  -- the next probe is another call
    open = open or state.open ~= nil
  end
  if not healthy then call.saw_outage = true end
  return open
end
