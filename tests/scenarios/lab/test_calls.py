"""Records tell which jobs came from one call, and rrun why gives its secrets only to those."""
import importlib


def test_one_users_job_is_never_of_anothers_call(connect, start_agent):
    frames, records = map(importlib.import_module, ("rrun_pb2", "records_pb2"))
    agent = start_agent()

    def recorded_call(user, caller):
        puppet = connect(agent, user)
        job = puppet.start(script="exit 1", caller=caller)
        job.ending()
        puppet.send(frames.RECORD_REQUEST, 1,
                    records.RecordRequest(kind=records.RecordRequest.RECORD, job=job.name))
        kind = None
        while kind != frames.RECORD_REPLY:
            kind, _, reply = puppet.receive()
        return records.RecordReply.FromString(reply).record.start.caller

    call = recorded_call("alice", 7)
    assert call == recorded_call("alice", 7)
    assert call not in (recorded_call("alice", 8), recorded_call("bob", 7),
                        recorded_call("bob", call))
