"""What the workload writes into its jobs, for the runners and the checkers to find there."""

# The environment variable by which a process shows which update of its job it came from.
RELEASE = "CHAOS_RELEASE"
# How long a simulated artifact takes to fetch, and that it is not there until the heal.
DOWNLOAD_S, MISSING = "CHAOS_DOWNLOAD_S", "CHAOS_MISSING"
# Set in a task that restarts whenever the list of its own service changes.
READS_PEERS = "CHAOS_READS_PEERS"
# The path of the variable that its template asks for, and that path again if the variable was rendered.
READS_VARIABLE, RENDERED_VARIABLE = "CHAOS_READS_VARIABLE", "CHAOS_RENDERED_VARIABLE"
# Set in a task whose group has a rule of placement, to the nodes that this allows.
ALLOWED_NODES = "CHAOS_ALLOWED_NODES"
# A simulated check of this name fails until the run heals.
FAILING_CHECK = "failing"
