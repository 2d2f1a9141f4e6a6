-- What a user's own configuration calls.

local M = {}

--- Optional. It must come before the first command, which fixes the profile.
---@param options? hermes.Options
function M.setup(options)
  require("hermes.config").set(options or {})
end

--- The live subagents of the profile, and the requests that wait for a person.
---@return { live: integer, waiting: integer, connected: boolean }
function M.counts()
  local state = require("hermes.state")
  state.watch()
  return { live = state.live, waiting = #state.approvals, connected = state.current }
end

--- For a status line; empty while there is nothing to tell. It starts no daemon.
---@return string
function M.status()
  local counts, parts = M.counts(), {}
  if counts.live + counts.waiting > 0 and not counts.connected then
    return "hermes: offline"
  end
  if counts.live > 0 then
    table.insert(parts, counts.live .. (counts.live == 1 and " agent" or " agents"))
  end
  if counts.waiting > 0 then
    table.insert(parts, counts.waiting .. (counts.waiting == 1 and " needs you" or " need you"))
  end
  return #parts > 0 and "hermes: " .. table.concat(parts, ", ") or ""
end

return M
