"""A real process that trains, saves and dies when it is told to."""

import os
import signal

import eventbus
from eventbus.extending import RunOptions
from eventbus.testing import Recorder

SINKS = ["jsonl:all.jsonl", "jsonl:each/", "tensorboard:board"]


def serve(folder, pipe, options, start, previews):
    os.chdir(folder)
    follows = start.pop("follows", [])
    if previews:  # as a trainer that evaluates before it has loaded its checkpoint
        preview = eventbus.Session(RunOptions(sinks=SINKS, system=False, name=options["name"]), task="evaluate")
        eventbus.Run(preview).evaluated("early", loss=99)
        preview.finish()
        follows = [preview.lineage, *follows]
    recorder = Recorder()
    session = eventbus.Session(RunOptions(sinks=[*SINKS, recorder], system=False, **options), follows=follows, **start)
    run = eventbus.Run(session)
    run.bus.flush(30)
    pipe.send(session.lineage)
    while True:
        command, *arguments = pipe.recv()
        if command == "steps":
            for loss in arguments:
                run.step(loss=loss)
        elif command == "evaluate":
            run.evaluated(arguments[0], loss=arguments[1])
        elif command == "save":
            run.checkpoint_saved("checkpoint")
        elif command == "finish":
            run.finish(error=arguments[0])
            return pipe.send(recorder.state.best and recorder.state.best.value)
        run.bus.flush(30)
        pipe.send(None)
        if command == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
