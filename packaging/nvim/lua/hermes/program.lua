-- The two things that the `hermes` program is run for: finding the socket, and starting the daemon.

local config = require("hermes.config")

local M = {}

---@class hermes.Place
---@field socket string
---@field home string
---@field profile string

--- Kept, so that `hermes profile use` does not move an open editor to another daemon.
---@type hermes.Place?
local found

---@param profile? string
---@param arguments string[]
---@param done fun(problem: string?, output: string)
local function run(profile, arguments, done)
  local program = vim.fs.normalize(config.options.command)
  local line = vim.list_extend(profile and { program, "-p", profile } or { program }, arguments)
  local finish = vim.schedule_wrap(done)
  local started = pcall(vim.system, line, { text = true }, function(result)
    local said = vim.trim(result.stderr or "")
    local problem = said ~= "" and said or ("`%s` failed"):format(table.concat(line, " "))
    finish((result.code ~= 0 or result.signal ~= 0) and problem or nil, result.stdout or "")
  end)
  if not started then
    finish(("cannot run `%s`; install it, or set `command` in setup()"):format(program), "")
  end
end

---@param done fun(problem: string?, place: hermes.Place?)
function M.locate(done)
  if found then
    return done(nil, found)
  end
  run(config.options.profile, { "daemon", "socket" }, function(problem, output)
    local socket = output:match("^(/.*)\n$")
    if problem or not socket then
      return done(problem or "`hermes daemon socket` printed no path; is it the Python program?")
    end
    -- A home too deep for a socket address is reached through a link to its `run` folder.
    local folder = vim.fs.dirname(socket)
    local home = vim.fs.dirname(vim.uv.fs_readlink(folder) or folder)
    local profile = config.options.profile or home:match("/profiles/([^/]+)$") or "default"
    found = { socket = socket, home = home, profile = profile }
    done(nil, found)
  end)
end

--- Not `daemon start`, which would also set going the work that `daemon stop` paused.
---@param place hermes.Place
---@param done fun(problem: string?)
function M.start(place, done)
  run(place.profile, { "approvals", "--json" }, done)
end

---@param place hermes.Place
---@return boolean
function M.was_stopped(place)
  return vim.uv.fs_stat(place.home .. "/run/stopped") ~= nil
end

return M
