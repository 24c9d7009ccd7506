"""Turns each workload into the `Job`s that the planner sees, and a new size into a patch. Start at `jobs.find_jobs`.

1. A `KindSpec` says where a kind keeps its size and template. A `Kind` reads objects by it, and adds the rules of a
   built-in kind. The `Catalog` has them all.
2. A `Kind` splits an object into `Part`s, one for each size that can be set. A part holds what the manifest shows,
   such as its `Limit`s and the launcher in its command.
3. `assess` joins a part to its annotations. The `Assessment` has the method, the sizes that it may be given, and a
   `Finding` for each thing that has to change before it is resized.
4. `find_jobs` adds the part's pods and other controllers, which gives the `Job`. Workloads that have not opted in get
   a hint at most.
"""
