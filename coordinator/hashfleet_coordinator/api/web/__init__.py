"""The pages and the JSON API, on `--web-listen`.

| Module | Holds |
|---|---|
| `site` | The listener, its address and its certificate. It loads the other modules at the first connection |
| `backend` | What handlers may use of the coordinator |
| `app` | The FastAPI application, and how errors are answered |
| `guards` | Who may ask: tokens, sessions, host names, origins and limits |
| `json_api` | /api/v1 |
| `pages/` | The pages' routes. `templates/` and `static/` hold their HTML, CSS and JavaScript |
| `reading` | Reads of the fleet and its history that all open pages share |
| `rendering`, `charts` | Templates and their filters; the geometry of the SVG charts |

To add a page, add a route in `pages/` that returns `await render(request, "NAME.html", ...)`. An action is a
POST route that takes an `Admin`, reads `await read_form(request)` and returns `redirect(path, notice)`. On a
page that calls `fleet_summary`, each element with `data-live` and an `id` updates itself.
"""
