"""The parts of Nomad's job schema that moorage does not run, by block and JSON field.

A field is refused where the job would not do what its author meant, and warned of where it only tunes or
decorates. docs/job-files.md has the same table for users.
"""

_NO_VAULT = "Vault is not supported; keep secrets in variables (`moorage var put`)"
_NO_CONSUL = "Consul is not supported"
_NO_IDENTITY = "workload identities are not supported"
_DISPATCH_ONLY = "only a dispatch sets it"
_NO_CSI = "CSI is not supported; use a host volume"
_CONSUL_ONLY = "only Consul uses it"

REFUSED = {
    ("job", "Dispatched"): _DISPATCH_ONLY,
    ("job", "Payload"): _DISPATCH_ONLY,
    ("job", "Multiregion"): "multi-region jobs are not supported",
    ("job", "ConsulNamespace"): _NO_CONSUL,
    ("job", "VaultNamespace"): _NO_VAULT,
    ("group", "Consul"): _NO_CONSUL,
    ("network", "CNI"): "CNI is not supported",
    ("port", "IgnoreCollision"): "two allocations never share a port",
    ("service", "Connect"): "Consul Connect is not supported",
    ("service", "Kind"): "Consul Connect is not supported",
    ("check", "Expose"): "Consul Connect is not supported",
    ("volume", "MountOptions"): _NO_CSI,
    ("volume", "PerAlloc"): "a volume for each allocation is not supported",
    ("volume", "Sticky"): "dynamic host volumes are not supported",
    ("task", "Vault"): _NO_VAULT,
    ("task", "Consul"): _NO_CONSUL,
    ("task", "Secrets"): "secret blocks are not supported; read the variable in a template",
    ("task", "CSIPluginConfig"): _NO_CSI,
    ("task", "Kind"): "Consul Connect is not supported",
    ("task", "Identities"): _NO_IDENTITY,
    ("task", "Schedule"): "task schedules are not supported",
    ("identity", "Env"): _NO_IDENTITY,
    ("identity", "File"): _NO_IDENTITY,
    ("resources", "Devices"): "devices are not supported",
    ("resources", "NUMA"): "NUMA placement is not supported",
    ("template", "ChangeScript"): "change scripts are not supported",
}

WITHOUT_EFFECT = {
    ("job", "AllAtOnce"): "each allocation is placed as soon as it fits",
    ("job", "UI"): "descriptions and links are not shown",
    ("network", "MBits"): "bandwidth is not scheduled",
    ("network", "Device"): "the node chooses it",
    ("network", "CIDR"): "the node chooses it",
    ("network", "IP"): "the node chooses it",
    ("service", "EnableTagOverride"): _CONSUL_ONLY,
    ("service", "CanaryMeta"): _CONSUL_ONLY,
    ("service", "TaggedAddresses"): _CONSUL_ONLY,
    ("service", "Weights"): _CONSUL_ONLY,
    ("service", "Cluster"): _CONSUL_ONLY,
    ("service", "Identity"): _CONSUL_ONLY,
    ("check", "Command"): "only script checks use it",
    ("check", "Args"): "only script checks use it",
    ("check", "GRPCService"): "only gRPC checks use it",
    ("check", "GRPCUseTLS"): "only gRPC checks use it",
    ("check", "Advertise"): _CONSUL_ONLY,
    ("check", "InitialStatus"): _CONSUL_ONLY,
    ("check", "Notes"): _CONSUL_ONLY,
    ("check", "TLSServerName"): _CONSUL_ONLY,
    ("check", "SuccessBeforePassing"): _CONSUL_ONLY,
    ("check", "FailuresBeforeCritical"): _CONSUL_ONLY,
    ("check", "FailuresBeforeWarning"): _CONSUL_ONLY,
    ("volume", "AccessMode"): "a host volume is shared by all who mount it",
    ("volume", "AttachmentMode"): "a host volume is always a folder",
    ("volume_mount", "SELinuxLabel"): "volumes are not relabelled",
    ("task", "ScalingPolicies"): "there is no autoscaler",
    ("task", "Actions"): "use `moorage alloc exec`",
    ("resources", "DiskMB"): "set the group's ephemeral_disk",
    ("resources", "IOPS"): "disk operations are not scheduled",
    ("resources", "SecretsMB"): "the secrets folder has no size of its own",
    ("template", "VaultGrace"): "Vault is not supported",
    ("template", "Wait"): "a template is rendered as soon as its data changes",
}

# What Nomad writes into these fields where the user wrote nothing.
FILLED_IN: dict[tuple[str, str], object] = {
    ("service", "Cluster"): "default",
    ("group", "Consul"): {"Cluster": "default"},
    ("task", "Consul"): {"Cluster": "default"},
}
