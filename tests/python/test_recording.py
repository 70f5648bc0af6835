"""The public `mcap` package reads our recordings."""

import hashlib
import json

import numpy as np
from mcap.reader import make_reader
from sbfm_train.runtime import sbfm


def test_a_recording_holds_its_bundle_and_messages_that_match_their_schemas(tmp_path):
    file, spills = tmp_path / "run.mcap", tmp_path / "spills.npz"
    sbfm("eval", "spill", "--episodes", 5, "--seed", 9, "--engine", "tract", "--record", file)
    sbfm("simulate", "spill", "--episodes", 5, "--seed", 9, "--out", spills)
    with file.open("rb") as stream:
        reader = make_reader(stream, validate_crcs=True)
        records = {record.name: record.metadata for record in reader.iter_metadata()}
        attachments = {attachment.name: attachment.data for attachment in reader.iter_attachments()}
        messages = [
            (schema, channel.topic, json.loads(message.data))
            for schema, channel, message in reader.iter_messages()
        ]

    metadata = records.pop("sbfm")
    assert records == {"sbfm-quiet": {}}
    assert (metadata["format"], metadata["engine"], metadata["seed"]) == ("1", "tract", "9")
    assert json.loads(attachments.pop("config.json"))["period_us"] == 100
    listing = "".join(
        f"{hashlib.sha256(data).hexdigest()}  {name.removeprefix('bundle/')}\n"
        for name, data in sorted(attachments.items())
    )
    assert hashlib.sha256(listing.encode()).hexdigest() == metadata["bundle_sha256"]

    assert {topic for _, topic, _ in messages} == {"/tick", "/event", "/keyframe", "/counters"}
    ticks = [(schema, message) for schema, topic, message in messages if topic == "/tick"]
    schema, first = ticks[0]
    assert (schema.encoding, set(json.loads(schema.data)["properties"])) == (
        "jsonschema",
        {*first, "plan_late"},
    )
    observed = np.array([message["observation"] for _, message in ticks], np.float32)
    assert np.array_equal(observed, np.load(spills)["observation"].reshape(-1, 1))
