from threadpoolctl import threadpool_info

from cmbforge.training.threads import map_in_torch_threads


def test_items_keep_their_order_and_no_thread_shares_out_its_work():
    def work(item):
        pools = [
            p for p in threadpool_info() if p["user_api"] == "blas" or "torch" in p["filepath"]
        ]
        return item, {pool["num_threads"] for pool in pools} - {1}

    assert list(map_in_torch_threads(work, range(20))) == [(item, set()) for item in range(20)]
