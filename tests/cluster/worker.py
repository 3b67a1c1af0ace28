"""What a container's boot program does: fetch the job's staged wheel, and run Beam's worker with it.

The checkout is not on this program's path, so our code can come only from that wheel.
"""

import argparse
import io
import os
import signal
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import grpc
from apache_beam.portability.api import beam_artifact_api_pb2 as artifacts
from apache_beam.portability.api import beam_artifact_api_pb2_grpc, beam_provision_api_pb2_grpc
from apache_beam.portability.api import beam_provision_api_pb2 as provision
from apache_beam.runners.worker import sdk_worker_main
from apache_beam.runners.worker.worker_id_interceptor import WorkerIdInterceptor
from google.protobuf import json_format, text_format

FOLDER = Path(os.environ["TEST_FOLDER"])


def die_when_told(event, arguments):
    """The first worker to send storage the bytes of the file `kill` dies there, without a chance to tidy up."""
    if event == "http.client.send" and isinstance(arguments[1], bytes):
        with suppress(FileNotFoundError):
            if (FOLDER / "kill").read_bytes() in arguments[1]:
                (FOLDER / "kill").rename(FOLDER / "killed")
                os.kill(os.getpid(), signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", type=lambda text: text.strip("'"))
    parser.add_argument("--provision_endpoint")
    given, _ = parser.parse_known_args()
    caller = [("worker_id", given.id)]
    service = beam_provision_api_pb2_grpc.ProvisionServiceStub(grpc.insecure_channel(given.provision_endpoint))
    job = service.GetProvisionInfo(provision.GetProvisionInfoRequest(), metadata=caller).info

    site = tempfile.mkdtemp(prefix=f"worker-{os.getpid()}-", dir=FOLDER)
    store = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(grpc.insecure_channel(job.artifact_endpoint.url))
    for needed in job.dependencies:
        if b".whl" in needed.role_payload:
            parts = store.GetArtifact(artifacts.GetArtifactRequest(artifact=needed), metadata=caller)
            zipfile.ZipFile(io.BytesIO(b"".join(part.data for part in parts))).extractall(site)
    sys.path.insert(0, site)

    os.environ.update(
        WORKER_ID=given.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(job.pipeline_options),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.logging_endpoint),
        RUNNER_CAPABILITIES=" ".join(job.runner_capabilities),
    )
    sys.addaudithook(die_when_told)
    WorkerIdInterceptor._worker_id = given.id  # Beam read the variable when it was imported
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
