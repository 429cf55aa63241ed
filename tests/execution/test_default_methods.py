import numpy as np
import tifffile
from skimage import data

import segcore


def test_default_methods_skip_a_stack_that_a_chosen_method_rejects(project):
    del project.config["methods"]
    stack = np.stack([data.coins()[:64, :64]] * 2)
    tifffile.imwrite(project.images / "A.tif", stack, imagej=True, metadata={"axes": "TYX"})
    project.run_jobs("rag_target", limit=2)
    assert "rag" in segcore.open_run(project.output).result("a.png", "gest").artifacts

    project.run_jobs(limit=2)
    run = segcore.open_run(project.output)
    methods = run.per_image.groupby("image")["method"].agg(set)
    assert methods.to_dict() == {"A.tif": {"learned", "objects"}, "a.png": set(run.methods)}
    assert run.failures.empty
    assert "skipped the stacks" in (project.output / "report.html").read_text()

    project.run_jobs("tables", limit=2, methods=["pmcfa"])
    assert [row["image"] for row in project.read_table("failures")] == ["A.tif"]
