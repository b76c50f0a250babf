"""Scripted agents that know each task's answer, with an effect of the server planted in them."""

from benchlib.study.run_folder import Run
from tests.support.scripted_model import Call, Reply

# The share of the answer that the agent gives with the server, and without it.
SHARES = {"gain": (1, 0.4), "loss": (0.4, 1), "same": (0.6, 0.6), "unused": (0.6, 0.6)}


def planted(effect, folder, server_call):
    """`folder` is the run's, from which the script reads the answers. Both arms make one call."""

    def script(request):
        run = Run.open(folder)
        asked = [each for target in run.study.targets for each in run.questions(target)]
        question = max((each for each in asked if each.text in request.prompt), key=lambda q: len(q.text))
        has_server = server_call in request.tools
        usage = {"input_tokens": 20_000 + 10 * len(question.text), "output_tokens": 300}
        if request.turn == 0:
            call = Call("Glob", {"pattern": "*"})
            if has_server and effect != "unused":
                call = Call(server_call, {"query": question.text.partition("\n")[0]})
            return Reply(calls=[call], usage=usage)
        places = question.answer[: max(1, round(len(question.answer) * SHARES[effect][not has_server]))]
        return Reply("Locations:\n" + "\n".join(places), usage=usage)

    return script
