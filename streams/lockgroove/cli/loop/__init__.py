"""`loop`: standing loops."""

import typer

from lockgroove.cli.loop.changing import clear_counter, close, open_work, reset, resolve
from lockgroove.cli.loop.looking import report, show
from lockgroove.cli.loop.running import run

app = typer.Typer(no_args_is_help=True, help="Scheduled jobs that remember what they did.")
app.command()(run)
app.command()(show)
app.command("open")(open_work)
app.command()(close)
app.command()(resolve)
app.command()(clear_counter)
app.command()(reset)
app.command()(report)
