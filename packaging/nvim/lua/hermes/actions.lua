-- Spawning, steering and stopping. An id may be any unique prefix.

local daemon = require("hermes.daemon")
local state = require("hermes.state")
local text = require("hermes.text")

local M = {}

--- Calls `use` with `given`, or if that is blank with what the person types.
---@param given string?
---@param prompt string
---@param use fun(words: string)
local function words(given, prompt, use)
  local function take(typed)
    if typed and typed:match("%S") then
      use(text.utf8(typed))
    end
  end
  if given and given:match("%S") then
    take(given)
  else
    vim.ui.input({ prompt = prompt }, take)
  end
end

--- Neovim's own, without what JSON cannot carry.
---@return table<string, string>
local function environment()
  local env = { PWD = text.utf8(vim.fn.getcwd()) }
  for name, value in pairs(vim.fn.environ()) do
    if name ~= "PWD" and text.utf8(name .. value) == name .. value then
      env[name] = value
    end
  end
  return env
end

--- These lines of the current buffer, with where they are from.
---@param first integer
---@param last integer
---@return string
function M.excerpt(first, last)
  local lines = table.concat(vim.api.nvim_buf_get_lines(0, first - 1, last, true), "\n")
  local fence = "```"
  for run in lines:gmatch("```+") do
    fence = #run >= #fence and run .. "`" or fence
  end
  local name = vim.api.nvim_buf_get_name(0)
  local source = name ~= "" and name or "a buffer that has no file"
  local unsaved = name ~= "" and vim.bo.modified and ", with changes that are not saved" or ""
  local heading = ("Lines %d to %d of %s%s:"):format(first, last, source, unsaved)
  return text.utf8(table.concat({ heading, fence .. vim.bo.filetype, lines, fence }, "\n"))
end

--- In a new session, with the current directory and Neovim's environment.
---@param goal string?
---@param context string?
function M.spawn(goal, context)
  local env = environment()
  words(goal, "Goal: ", function(typed)
    state.watch()
    local create = { cwd = env.PWD, env = env, source = "spawn", request_id = daemon.request_id() }
    daemon.call("session.create", create, function(created)
      local session_id, tasks = created.session_id, { { goal = typed, context = context } }
      local spawn = { session_id = session_id, tasks = tasks, env = env, request_id = daemon.request_id() }
      daemon.try("subagent.spawn", spawn, function(error, spawned)
        if error then
          text.notify(error.message, vim.log.levels.ERROR)
          -- The daemon keeps a session that has work.
          return daemon.try("session.delete", { session_id = session_id }, function() end)
        end
        for _, warning in ipairs(created.warnings) do
          text.notify(warning, vim.log.levels.WARN)
        end
        text.notify("started " .. spawned.subagent_ids[1])
      end)
    end)
  end)
end

--- Calls `use` with the whole id of a subagent or a session's root, and with its session's.
---@param id string
---@param use fun(agent_id: string, session_id: string)
function M.resolve(id, use)
  daemon.call("daemon.resolve", { id = text.utf8(id) }, function(found)
    if found.kind == "delegation" then
      return text.notify(found.id .. " is a delegation; name one of its subagents", vim.log.levels.ERROR)
    end
    use(found.id, found.session_id)
  end)
end

--- To a session, the message is a prompt.
---@param id string
---@param message string?
function M.steer(id, message)
  words(message, ("Steer %s: "):format(id), function(typed)
    M.resolve(id, function(agent_id, session_id)
      local method, params = "subagent.steer", { subagent_id = agent_id, message = typed }
      if agent_id == session_id then
        method, params = "session.prompt", { session_id = session_id, text = typed }
      end
      params.request_id = daemon.request_id()
      daemon.call(method, params, function()
        text.notify("queued for " .. agent_id)
      end)
    end)
  end)
end

---@param id string
function M.stop(id)
  M.resolve(id, function(agent_id, session_id)
    local method, params = "subagent.stop", { subagent_id = agent_id, request_id = daemon.request_id() }
    if agent_id == session_id then
      method, params = "session.stop", { session_id = session_id }
    end
    daemon.call(method, params, function()
      text.notify("stopped " .. agent_id)
    end)
  end)
end

return M
