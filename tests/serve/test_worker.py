import queue
import threading

import pytest

from tercet.serve.errors import ApiError
from tercet.serve.worker import Job, Worker


def test_queued_jobs_are_batched_errors_are_isolated_and_the_queue_is_bounded():
    started, released, completions = threading.Event(), threading.Event(), threading.Semaphore(0)
    batches, results = [], {}

    class ReciprocalJob(Job):
        batch_key = "reciprocal"

        def __init__(self, number):
            self.number = number

        def send_event(self, event, is_last):
            results[self.number] = event
            completions.release()

        def iter_steps(self, batch):
            started.set()
            released.wait()
            batches.append([job.number for job in batch])
            for job, result in [(job, 1 / job.number) for job in batch]:
                job.send_result(result)
            yield

    worker = Worker(capacity=4)
    worker.submit_jobs([ReciprocalJob(1)])
    started.wait()
    for number in (2, 0, 4):
        worker.submit_jobs([ReciprocalJob(number)])
    with pytest.raises(ApiError) as error_info:
        worker.submit_jobs([ReciprocalJob(5)])
    released.set()
    assert all(completions.acquire(timeout=60) for _ in range(4)) and error_info.value.status == 503
    worker.stop_thread()
    assert batches[:2] == [[1], [2, 0, 4]] and results.pop(0).status == 500 and results == {1: 1, 2: 0.5, 4: 0.25}


class Simulation:
    """A worker on a simulated clock. Jobs submit later jobs from within their steps, so the order is deterministic."""

    def __init__(self):
        self.seconds, self.step_names, self.completions = 0.0, [], threading.Semaphore(0)
        self.worker = Worker(capacity=1000, clock=lambda: self.seconds)

    def wait_for_jobs(self, job_count):
        assert all(self.completions.acquire(timeout=60) for _ in range(job_count))
        self.worker.stop_thread()
        return "".join(self.step_names)


class SimulatedJob(Job):
    def __init__(self, simulation, name, step_count, step_seconds, arrivals=None, **attributes):
        self.simulation, self.name, self.step_count, self.step_seconds = simulation, name, step_count, step_seconds
        self.arrivals = arrivals or {}  # by step index: the jobs of a request that arrives during that step
        vars(self).update(attributes)

    def send_event(self, event, is_last):
        self.simulation.completions.release()

    def iter_steps(self, batch):
        for index in range(self.step_count):
            self.simulation.seconds += self.step_seconds
            self.simulation.step_names.append(self.name)
            if index in self.arrivals:
                self.simulation.worker.submit_jobs(self.arrivals[index])
            if index == self.step_count - 1:
                self.send_result(None)
            yield


def test_short_request_preempts_a_long_one_with_slower_steps():
    simulation = Simulation()
    short_job = SimulatedJob(simulation, "s", 5, 0.01)
    simulation.worker.submit_jobs([SimulatedJob(simulation, "L", 4, 0.1, {1: [short_job]})])
    assert simulation.wait_for_jobs(2) == "LLsssssLL"


def test_request_with_few_sequences_precedes_one_that_arrived_just_before_it():
    simulation = Simulation()
    short_job = SimulatedJob(simulation, "s", 5, 0.03, sequence_count=1)
    simulation.worker.submit_jobs([SimulatedJob(simulation, "L", 3, 0.05, {0: [short_job]}, sequence_count=64)])
    assert simulation.wait_for_jobs(2) == "LsssssLL"


def test_choices_of_one_request_share_its_time():
    simulation = Simulation()
    choices = [SimulatedJob(simulation, "c", 2, 1) for _ in range(4)]
    simulation.worker.submit_jobs([SimulatedJob(simulation, "s", 5, 1, {0: choices})])
    assert simulation.wait_for_jobs(5) == "scscscscscccc"


def test_jobs_with_equal_pass_keys_step_together_whatever_their_time():
    simulation = Simulation()
    later_job = SimulatedJob(simulation, "b", 3, 1, pass_key="model")
    simulation.worker.submit_jobs([SimulatedJob(simulation, "a", 8, 1, {3: [later_job]}, pass_key="model")])
    assert simulation.wait_for_jobs(2) == "aaaaabababa"


def test_long_request_is_not_starved_by_a_stream_of_short_ones():
    simulation, arrivals = Simulation(), None
    for _ in range(100):
        arrivals = {0: [SimulatedJob(simulation, "s", 1, 1, arrivals)]}
    simulation.worker.submit_jobs([SimulatedJob(simulation, "L", 5, 1, arrivals)])
    assert simulation.wait_for_jobs(101).rindex("L") < 60


def test_single_sequence_does_not_wait_for_the_sequence_limit():
    simulation = Simulation()
    jobs = [SimulatedJob(simulation, name, 1, 1, sequence_count=count) for name, count in (("m", 16), ("s", 1))]
    simulation.worker.submit_jobs([SimulatedJob(simulation, "L", 3, 10, {0: jobs}, sequence_count=128)])
    assert simulation.wait_for_jobs(3) == "LsLLm"


def test_job_that_ends_without_a_result_fails_instead_of_hanging():
    results = queue.Queue()

    class EmptyJob(Job):
        def send_event(self, event, is_last):
            results.put(event)

        def iter_steps(self, batch):
            yield

    worker = Worker(capacity=1)
    worker.submit_jobs([EmptyJob()])
    assert results.get(timeout=60).status == 500
    worker.stop_thread()
