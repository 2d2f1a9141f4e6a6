-- The profile's subagents and waiting requests: listed at each connection, then kept by events.

local daemon = require("hermes.daemon")

local M = {}

local ENDED_KEPT = 200
local REDRAW_MS = 50
local LIVE = { queued = true, running = true, waiting = true, paused = true }

---@class hermes.Subagent
---@field subagent_id string
---@field session_id string
---@field parent_id string
---@field goal string
---@field status string
---@field activity? string
---@field pause? { reason: string }
---@field result? { summary: string, error: string? }

---@class hermes.Approval
---@field approval_id string
---@field session_id string
---@field agent_id string
---@field kind "command"|"question"
---@field command string
---@field reason string
---@field rules string[]
---@field choices string[]

--- The live ones, and those that ended while Neovim watched, in the order of spawning.
---@type hermes.Subagent[]
M.subagents = {}
--- Oldest first.
---@type hermes.Approval[]
M.approvals = {}
--- By session.
---@type table<string, string>
M.titles = {}
M.live = 0
--- Whether all this is up to date.
M.current = false

---@type table<string, hermes.Subagent>
local by_id = {}
local watching, redraw_due, redraw_ms = false, false, REDRAW_MS

---@param subagent hermes.Subagent
---@return boolean
function M.is_live(subagent)
  return LIVE[subagent.status] == true
end

---@param kept integer How many ended ones stay.
local function prune(kept)
  M.live = #vim.tbl_filter(M.is_live, M.subagents)
  local excess = #M.subagents - M.live - kept
  M.subagents = vim.tbl_filter(function(subagent)
    if excess > 0 and not M.is_live(subagent) then
      excess, by_id[subagent.subagent_id] = excess - 1, nil
    end
    return by_id[subagent.subagent_id] ~= nil
  end, M.subagents)
end

function M.changed()
  if not redraw_due then
    redraw_due = true
    vim.defer_fn(function()
      local began = vim.uv.hrtime()
      redraw_due = false
      prune(ENDED_KEPT)
      vim.api.nvim_exec_autocmds("User", { pattern = "HermesUpdate", modeline = false })
      vim.cmd("redrawstatus!")
      -- A tree of thousands is drawn less often, so that it takes a tenth of the editor's time at most.
      redraw_ms = math.max(REDRAW_MS, math.floor((vim.uv.hrtime() - began) / 1e6 * 10))
    end, redraw_ms)
  end
end

function M.forget_ended()
  prune(0)
  M.changed()
end

---@param connection hermes.Connection
---@param session_id string
local function find_title(connection, session_id)
  if not M.titles[session_id] then
    M.titles[session_id] = ""
    connection:call("session.get", { session_id = session_id }, function(_, session)
      M.titles[session_id] = session and session.title
      M.changed()
    end)
  end
end

---@param connection hermes.Connection
---@param subagent hermes.Subagent
local function put(connection, subagent)
  local known = by_id[subagent.subagent_id]
  if known then
    known.status, known.activity = subagent.status, subagent.activity
    known.pause, known.result = subagent.pause, subagent.result
  else
    by_id[subagent.subagent_id] = subagent
    table.insert(M.subagents, subagent)
  end
  find_title(connection, subagent.session_id)
end

--- Events that a list has already taken in do no harm: those after them put things right.
---@param connection hermes.Connection
---@param event table
local function apply(connection, event)
  local subagent = by_id[event.entry and event.entry.subagent_id or event.agent_id] or {}
  if event.type == "subagent_spawned" or event.type == "subagent_resumed" then
    put(connection, event.subagent)
  elseif event.type == "subagent_ended" then
    subagent.status, subagent.result = event.entry.status, event.entry
    subagent.activity, subagent.pause = nil, nil
  elseif event.type == "status_changed" then
    subagent.status, subagent.pause = event.status, event.pause
  elseif event.type == "tool_started" then
    subagent.activity = event.tool .. ": " .. event.preview
  elseif event.type == "model_retry" then
    subagent.activity = "retrying: " .. event.error
  elseif event.type == "tool_finished" or event.type == "assistant_message" then
    subagent.activity = nil
  elseif event.type == "approval_requested" or event.type == "approval_resolved" then
    M.approvals = vim.tbl_filter(function(approval)
      return approval.approval_id ~= (event.approval or event).approval_id
    end, M.approvals)
    M.approvals[#M.approvals + 1] = event.approval
    find_title(connection, event.session_id)
  elseif event.type == "session_updated" and M.titles[event.session_id] then
    M.titles[event.session_id] = event.session.title
  else
    return
  end
  M.changed()
end

---@param connection hermes.Connection
---@param done fun()
local function list(connection, done)
  local listed = {}
  local function finish(error, result)
    if error then
      return connection:close()
    end
    M.approvals = result.approvals
    for _, approval in ipairs(M.approvals) do
      find_title(connection, approval.session_id)
    end
    for id, subagent in pairs(by_id) do
      if M.is_live(subagent) and not listed[id] then
        connection:call("subagent.get", { subagent_id = id }, function(failure, ended)
          if ended then
            put(connection, ended)
          elseif failure and failure.kind == "not_found" then
            subagent.status = "deleted"
          end
          M.changed()
        end)
      end
    end
    done()
  end
  local function take_page(error, page)
    if error then
      return connection:close()
    end
    for _, subagent in ipairs(page.subagents) do
      listed[subagent.subagent_id] = true
      put(connection, subagent)
    end
    if page.next_cursor then
      connection:call("subagent.list", { cursor = page.next_cursor }, take_page)
    else
      connection:call("approval.list", {}, finish)
    end
  end
  connection:call("subagent.list", {}, take_page)
end

---@param connection hermes.Connection
local function follow(connection)
  --- The events that come while a list is on its way.
  ---@type table[]?
  local held = {}
  local on_event
  local function refresh()
    held = {}
    list(connection, function()
      local events = held or {}
      held, M.current = nil, true
      vim.iter(events):each(on_event)
      M.changed()
    end)
  end
  function on_event(event)
    if held then
      table.insert(held, event)
    elseif event.type == "lagged" then
      refresh()
    else
      apply(connection, event)
    end
  end
  connection:subscribe("daemon", {}, on_event, function(error)
    if not error then
      refresh()
    elseif error.kind ~= "lost" then
      daemon.problem = error.message
      M.changed()
    end
  end)
end

local function fall_behind()
  M.current = false
  if #M.approvals > 0 or vim.iter(M.subagents):any(M.is_live) then
    daemon.revive()
  end
  M.changed()
end

function M.watch()
  if not watching then
    watching = true
    daemon.listen({ up = follow, down = fall_behind })
  end
end

---@param prefix string
---@return string[]
function M.ids(prefix)
  M.watch()
  local ids = vim.tbl_filter(function(id)
    return vim.startswith(id, prefix)
  end, vim.tbl_keys(by_id))
  table.sort(ids)
  return ids
end

return M
