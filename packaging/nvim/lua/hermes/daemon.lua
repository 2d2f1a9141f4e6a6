-- The link to the profile's daemon. It comes back after every break, and sends again the calls that
-- had no answer, so a call that changes something must carry a `request_id`.

local Connection = require("hermes.connection")
local program = require("hermes.program")
local text = require("hermes.text")

local M = {}

M.PROTOCOL = 1

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 100, 5000
--- Connections that one call may lose.
local ATTEMPTS = 4

---@class hermes.Listener
---@field up fun(connection: hermes.Connection)
---@field down? fun()

---@type hermes.Connection?
local connection
---@type table<hermes.Listener, true>
local listeners = {}
--- Each runs at the next connection, or with the reason why there is none.
---@type fun(error: hermes.Error?)[]
local waiting = {}
local connecting, pause, timer = false, FIRST_PAUSE_MS, assert(vim.uv.new_timer())

--- Why the last attempt failed, if there is more to say than that no daemon runs.
---@type string?
M.problem = nil

---@param error hermes.Error?
local function flush(error)
  local jobs = waiting
  waiting = {}
  for _, job in ipairs(jobs) do
    job(error)
  end
end

local connect

local function retry_later()
  timer:start(pause, 0, vim.schedule_wrap(connect))
  pause = math.min(pause * 2, LONGEST_PAUSE_MS)
end

---@param problem string
local function give_up(problem)
  connecting, M.problem = false, problem
  flush({ kind = "unreachable", message = problem })
end

local function lost()
  if connection then
    connection = nil
    for listener in pairs(listeners) do
      if listener.down then
        listener.down()
      end
    end
    retry_later()
  end
end

---@param opened hermes.Connection
local function greet(opened)
  opened:call("daemon.hello", { protocol = M.PROTOCOL }, function(error)
    connecting = false
    if error then
      opened:close()
      if error.kind ~= "lost" and error.kind ~= "shutting_down" then
        give_up(error.message)
      end
      return retry_later()
    end
    connection, pause, M.problem = opened, FIRST_PAUSE_MS, nil
    for listener in pairs(listeners) do
      listener.up(opened)
    end
    flush()
  end)
end

---@param place hermes.Place
---@param started boolean
local function dial(place, started)
  Connection.open(place.socket, function(opened, refusal)
    if opened then
      return greet(opened)
    elseif #waiting == 0 or started then
      give_up(started and ("cannot connect to %s: %s"):format(place.socket, refusal) or "no daemon runs")
      return retry_later()
    end
    program.start(place, function(problem)
      if not problem then
        return dial(place, true)
      end
      give_up(problem)
      retry_later()
    end)
  end, lost)
end

--- It starts a daemon only while a call waits.
function connect()
  if connection or connecting then
    return
  end
  connecting = true
  program.locate(function(problem, place)
    if place then
      dial(place, false)
    else
      give_up(tostring(problem))
    end
  end)
end

--- `up` is called for each connection from now on, the present one too. Gives what ends that.
---@param listener hermes.Listener
---@return fun()
function M.listen(listener)
  listeners[listener] = true
  if connection then
    listener.up(connection)
  end
  connect()
  return function()
    listeners[listener] = nil
  end
end

---@param method string
---@param params table
---@param done hermes.Callback
function M.try(method, params, done)
  local attempts = 0
  ---@param failure hermes.Error?
  local function send(failure)
    if failure then
      return done(failure)
    elseif not connection then
      table.insert(waiting, send)
      return connect()
    end
    attempts = attempts + 1
    connection:call(method, params, function(error, result)
      if error and (error.kind == "lost" or error.kind == "shutting_down") and attempts < ATTEMPTS then
        table.insert(waiting, send)
      else
        done(error, result)
      end
    end)
  end
  send()
end

--- A failure is shown to the person.
---@param method string
---@param params table
---@param done? fun(result: any)
function M.call(method, params, done)
  M.try(method, params, function(error, result)
    if error then
      text.notify(error.message, vim.log.levels.ERROR)
    elseif done then
      done(result)
    end
  end)
end

--- Starts a daemon in place of one that crashed, but never undoes `hermes daemon stop`.
function M.revive()
  program.locate(function(_, place)
    if place and not program.was_stopped(place) then
      table.insert(waiting, function() end)
    end
  end)
end

---@return string
function M.request_id()
  return ("nvim-%d-%d-%.0f"):format(vim.uv.os_getpid(), os.time(), vim.uv.hrtime())
end

return M
