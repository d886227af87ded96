"""Every block and key of a Nomad 1.11 job, whether moorage runs it or not, in the order of Nomad's JSON."""

from jobspec.shapes import (
    DURATION,
    FLAG,
    FREE_MAP,
    INTEGER,
    INTEGERS,
    MAYBE_DURATION,
    MAYBE_FLAG,
    MAYBE_INTEGER,
    MAYBE_TEXT,
    SERVER_SET,
    TEXT,
    TEXT_MAP,
    TEXTS,
    TEXTS_MAP,
    Shape,
    block,
    blocks,
    named_blocks,
)

# fmt: off
CONSTRAINT = Shape("constraint", LTarget=TEXT("attribute"), RTarget=TEXT("value"), Operand=TEXT("operator"))
AFFINITY = Shape("affinity", **CONSTRAINT.fields, Weight=MAYBE_INTEGER)
SPREAD_TARGET = Shape("target", "Value", Value=TEXT, Percent=INTEGER)
SPREAD = Shape("spread", Attribute=TEXT, Weight=MAYBE_INTEGER, SpreadTarget=blocks(SPREAD_TARGET))
RESTART = Shape(
    "restart", Interval=MAYBE_DURATION, Attempts=MAYBE_INTEGER, Delay=MAYBE_DURATION, Mode=MAYBE_TEXT,
    RenderTemplates=MAYBE_FLAG,
)
RESCHEDULE = Shape(
    "reschedule", Attempts=MAYBE_INTEGER, Interval=MAYBE_DURATION, Delay=MAYBE_DURATION,
    DelayFunction=MAYBE_TEXT, MaxDelay=MAYBE_DURATION, Unlimited=MAYBE_FLAG,
)
MIGRATE = Shape(
    "migrate", MaxParallel=MAYBE_INTEGER, HealthCheck=MAYBE_TEXT, MinHealthyTime=MAYBE_DURATION,
    HealthyDeadline=MAYBE_DURATION,
)
WAVE = Shape("wave", "Name", Name=TEXT, Sites=TEXTS, Percent=MAYBE_INTEGER, Bake=DURATION, Promote=TEXT)
WINDOW = Shape("window", Cron=TEXT, Duration=DURATION)
UPDATE = Shape(
    "update", Stagger=MAYBE_DURATION, **MIGRATE.fields, ProgressDeadline=MAYBE_DURATION, Canary=MAYBE_INTEGER,
    AutoRevert=MAYBE_FLAG, AutoPromote=MAYBE_FLAG, Waves=blocks(WAVE), Windows=blocks(WINDOW),
)
DISCONNECT = Shape(
    "disconnect", LostAfter=MAYBE_DURATION, StopOnClientAfter=MAYBE_DURATION, Replace=MAYBE_FLAG,
    Reconcile=MAYBE_TEXT, Failover=TEXT, FailoverAfter=MAYBE_DURATION,
)
EPHEMERAL_DISK = Shape(
    "ephemeral_disk", Sticky=MAYBE_FLAG, Migrate=MAYBE_FLAG, SizeMB=MAYBE_INTEGER("size"), OnLoss=MAYBE_TEXT,
)
SCALING = Shape(
    "scaling", Min=MAYBE_INTEGER, Max=MAYBE_INTEGER, Policy=FREE_MAP, Enabled=MAYBE_FLAG, Type=TEXT,
    ID=SERVER_SET, Namespace=SERVER_SET, Target=SERVER_SET, CreateIndex=SERVER_SET, ModifyIndex=SERVER_SET,
)
TASK_SCALING = Shape("scaling", "Type", **SCALING.fields)

PORT = Shape(
    "port", "Label", Label=TEXT, Value=INTEGER("static"), To=INTEGER, HostNetwork=TEXT, IgnoreCollision=FLAG,
)
DNS = Shape("dns", Servers=TEXTS, Searches=TEXTS, Options=TEXTS)
CNI = Shape("cni", Args=TEXT_MAP)
NETWORK = Shape(
    "network", Mode=TEXT, Device=TEXT, CIDR=TEXT, IP=TEXT, DNS=block(DNS),
    ReservedPorts=blocks(PORT, "reserved_ports"), DynamicPorts=blocks(PORT), Hostname=TEXT,
    MBits=MAYBE_INTEGER("mbits"), CNI=block(CNI),
)

MOUNT_OPTIONS = Shape("mount_options", FSType=TEXT, MountFlags=TEXTS)
VOLUME = Shape(
    "volume", "Name", Name=TEXT, Type=TEXT, Source=TEXT, ReadOnly=FLAG, Sticky=FLAG, AccessMode=TEXT,
    AttachmentMode=TEXT, MountOptions=block(MOUNT_OPTIONS), PerAlloc=FLAG,
)
VOLUME_MOUNT = Shape(
    "volume_mount", Volume=MAYBE_TEXT, Destination=MAYBE_TEXT, ReadOnly=MAYBE_FLAG,
    PropagationMode=MAYBE_TEXT, SELinuxLabel=MAYBE_TEXT("selinux_label"),
)
CSI_PLUGIN = Shape(
    "csi_plugin", ID=TEXT, Type=TEXT, MountDir=TEXT, StagePublishBaseDir=TEXT, HealthTimeout=DURATION,
)

DEVICE = Shape(
    "device", "Name", Name=TEXT, Count=MAYBE_INTEGER, Constraints=blocks(CONSTRAINT),
    Affinities=blocks(AFFINITY),
)
RESOURCES = Shape(
    "resources", CPU=MAYBE_INTEGER, Cores=MAYBE_INTEGER, MemoryMB=MAYBE_INTEGER("memory"),
    MemoryMaxMB=MAYBE_INTEGER("memory_max"), DiskMB=MAYBE_INTEGER("disk"), Networks=blocks(NETWORK),
    Devices=blocks(DEVICE), NUMA=block(Shape("numa", Affinity=TEXT, Devices=TEXTS)),
    SecretsMB=MAYBE_INTEGER("secrets"), IOPS=MAYBE_INTEGER,
)
LOGS = Shape(
    "logs", MaxFiles=MAYBE_INTEGER, MaxFileSizeMB=MAYBE_INTEGER("max_file_size"), Enabled=MAYBE_FLAG,
    Disabled=MAYBE_FLAG,
)
ARTIFACT = Shape(
    "artifact", GetterSource=MAYBE_TEXT("source"), GetterOptions=TEXT_MAP("options"),
    GetterHeaders=TEXT_MAP("headers"), GetterMode=MAYBE_TEXT("mode"), GetterInsecure=MAYBE_FLAG("insecure"),
    RelativeDest=MAYBE_TEXT("destination"), Chown=FLAG,
)
CHANGE_SCRIPT = Shape(
    "change_script", Command=MAYBE_TEXT, Args=TEXTS, Timeout=MAYBE_DURATION, FailOnError=MAYBE_FLAG,
)
TEMPLATE = Shape(
    "template", SourcePath=MAYBE_TEXT("source"), DestPath=MAYBE_TEXT("destination"),
    EmbeddedTmpl=MAYBE_TEXT("data"), ChangeMode=MAYBE_TEXT, ChangeScript=block(CHANGE_SCRIPT),
    ChangeSignal=MAYBE_TEXT, Once=MAYBE_FLAG, Splay=MAYBE_DURATION, Perms=MAYBE_TEXT, Uid=MAYBE_INTEGER,
    Gid=MAYBE_INTEGER, LeftDelim=MAYBE_TEXT("left_delimiter"), RightDelim=MAYBE_TEXT("right_delimiter"),
    Envvars=MAYBE_FLAG("env"), VaultGrace=MAYBE_DURATION,
    Wait=block(Shape("wait", Min=MAYBE_DURATION, Max=MAYBE_DURATION)),
    ErrMissingKey=MAYBE_FLAG("error_on_missing_key"),
)
VAULT = Shape(
    "vault", Policies=TEXTS, Role=TEXT, Namespace=MAYBE_TEXT, Cluster=TEXT, Env=MAYBE_FLAG,
    DisableFile=MAYBE_FLAG, ChangeMode=MAYBE_TEXT, ChangeSignal=MAYBE_TEXT, AllowTokenExpiration=MAYBE_FLAG,
)
CONSUL = Shape("consul", Namespace=TEXT, Cluster=TEXT, Partition=TEXT)
SECRET = Shape("secret", "Name", Name=TEXT, Provider=TEXT, Path=TEXT, Config=FREE_MAP, Env=TEXT_MAP)
ACTION = Shape("action", "Name", Name=TEXT, Command=TEXT, Args=TEXTS)
SCHEDULE = Shape("schedule", Cron=block(Shape("cron", Start=TEXT, End=TEXT, Timezone=TEXT)))
LIFECYCLE = Shape("lifecycle", Hook=TEXT, Sidecar=FLAG)
IDENTITY = Shape(
    "identity", Name=TEXT, Audience=TEXTS("aud"), ChangeMode=TEXT, ChangeSignal=TEXT, Env=FLAG, File=FLAG,
    Filepath=TEXT, ServiceName=TEXT, TTL=DURATION,
)

MESH_GATEWAY = Shape("mesh_gateway", Mode=TEXT)
UPSTREAM = Shape(
    "upstreams", DestinationName=TEXT, DestinationNamespace=TEXT, DestinationPeer=TEXT,
    DestinationPartition=TEXT, DestinationType=TEXT, LocalBindPort=INTEGER, Datacenter=TEXT,
    LocalBindAddress=TEXT, LocalBindSocketPath=TEXT, LocalBindSocketMode=TEXT,
    MeshGateway=block(MESH_GATEWAY), Config=FREE_MAP,
)
EXPOSED_PATH = Shape("path", Path=TEXT, Protocol=TEXT, LocalPathPort=INTEGER, ListenerPort=TEXT)
EXPOSE = Shape("expose", Paths=blocks(EXPOSED_PATH), Path=blocks(EXPOSED_PATH, None))
TRANSPARENT_PROXY = Shape(
    "transparent_proxy", UID=TEXT, OutboundPort=INTEGER, ExcludeInboundPorts=TEXTS,
    ExcludeOutboundPorts=INTEGERS, ExcludeOutboundCIDRs=TEXTS("exclude_outbound_cidrs"),
    ExcludeUIDs=TEXTS("exclude_uids"), NoDNS=FLAG,
)
SIDECAR_PROXY = Shape(
    "proxy", LocalServiceAddress=TEXT, LocalServicePort=INTEGER, Expose=block(EXPOSE),
    ExposeConfig=block(EXPOSE, None), Upstreams=blocks(UPSTREAM), TransparentProxy=block(TRANSPARENT_PROXY),
    Config=FREE_MAP,
)
SIDECAR_SERVICE = Shape(
    "sidecar_service", Tags=TEXTS, Port=TEXT, Proxy=block(SIDECAR_PROXY), DisableDefaultTCPCheck=FLAG,
    Meta=TEXT_MAP,
)
SIDECAR_TASK = Shape(
    "sidecar_task", Name=TEXT, Driver=TEXT, User=TEXT, Config=FREE_MAP, Env=TEXT_MAP,
    Resources=block(RESOURCES), Meta=TEXT_MAP, KillTimeout=MAYBE_DURATION, LogConfig=block(LOGS),
    ShutdownDelay=MAYBE_DURATION, KillSignal=TEXT, VolumeMounts=blocks(VOLUME_MOUNT),
    Identities=blocks(IDENTITY),
)
GATEWAY_ADDRESS = Shape("envoy_gateway_bind_addresses", "Name", Name=TEXT, Address=TEXT, Port=INTEGER)
GATEWAY_PROXY = Shape(
    "proxy", ConnectTimeout=MAYBE_DURATION, EnvoyGatewayBindTaggedAddresses=FLAG,
    EnvoyGatewayBindAddresses=named_blocks(GATEWAY_ADDRESS), EnvoyGatewayNoDefaultBind=FLAG,
    EnvoyDNSDiscoveryType=TEXT, Config=FREE_MAP,
)
GATEWAY_TLS = Shape(
    "tls", Enabled=FLAG, TLSMinVersion=TEXT, TLSMaxVersion=TEXT, CipherSuites=TEXTS,
    SDS=block(Shape("sds", ClusterName=TEXT, CertResource=TEXT)),
)
HEADER_CHANGES = Shape("headers", Add=TEXT_MAP, Set=TEXT_MAP, Remove=TEXTS)
INGRESS_SERVICE = Shape(
    "service", Name=TEXT, Hosts=TEXTS, TLS=block(GATEWAY_TLS),
    RequestHeaders=block(HEADER_CHANGES, "request_headers"),
    ResponseHeaders=block(HEADER_CHANGES, "response_headers"), MaxConnections=MAYBE_INTEGER,
    MaxPendingRequests=MAYBE_INTEGER, MaxConcurrentRequests=MAYBE_INTEGER,
)
LISTENER = Shape("listener", Port=INTEGER, Protocol=TEXT, Services=blocks(INGRESS_SERVICE))
LINKED_SERVICE = Shape("service", Name=TEXT, CAFile=TEXT, CertFile=TEXT, KeyFile=TEXT, SNI=TEXT)
GATEWAY = Shape(
    "gateway", Proxy=block(GATEWAY_PROXY),
    Ingress=block(Shape("ingress", TLS=block(GATEWAY_TLS), Listeners=blocks(LISTENER))),
    Terminating=block(Shape("terminating", Services=blocks(LINKED_SERVICE))), Mesh=block(Shape("mesh")),
)
CONNECT = Shape(
    "connect", Native=FLAG, Gateway=block(GATEWAY), SidecarService=block(SIDECAR_SERVICE),
    SidecarTask=block(SIDECAR_TASK),
)

CHECK_RESTART = Shape("check_restart", Limit=INTEGER, Grace=MAYBE_DURATION, IgnoreWarnings=FLAG)
CHECK = Shape(
    "check", Name=TEXT, Type=TEXT, Command=TEXT, Args=TEXTS, Path=TEXT, Protocol=TEXT, PortLabel=TEXT("port"),
    Expose=FLAG, AddressMode=TEXT, Advertise=TEXT, Interval=DURATION, Timeout=DURATION, InitialStatus=TEXT,
    Notes=TEXT, TLSServerName=TEXT, TLSSkipVerify=FLAG, Header=TEXTS_MAP, Method=TEXT,
    CheckRestart=block(CHECK_RESTART), GRPCService=TEXT, GRPCUseTLS=FLAG, TaskName=TEXT("task"),
    SuccessBeforePassing=INTEGER, FailuresBeforeCritical=INTEGER, FailuresBeforeWarning=INTEGER, Body=TEXT,
    OnUpdate=TEXT,
)
SERVICE = Shape(
    "service", Name=TEXT, Tags=TEXTS, CanaryTags=TEXTS, EnableTagOverride=FLAG, PortLabel=TEXT("port"),
    AddressMode=TEXT, Address=TEXT, Checks=blocks(CHECK), CheckRestart=block(CHECK_RESTART),
    Connect=block(CONNECT), Meta=TEXT_MAP, CanaryMeta=TEXT_MAP, TaggedAddresses=TEXT_MAP,
    TaskName=TEXT("task"), OnUpdate=TEXT, Identity=block(IDENTITY),
    Weights=block(Shape("weights", Passing=INTEGER, Warning=INTEGER)), Provider=TEXT, Cluster=TEXT, Kind=TEXT,
)

TASK = Shape(
    "task", "Name", Name=TEXT, Driver=TEXT, User=TEXT, Lifecycle=block(LIFECYCLE), Config=FREE_MAP,
    Constraints=blocks(CONSTRAINT), Affinities=blocks(AFFINITY), Env=TEXT_MAP, Services=blocks(SERVICE),
    Resources=block(RESOURCES), RestartPolicy=block(RESTART), Meta=TEXT_MAP, KillTimeout=MAYBE_DURATION,
    LogConfig=block(LOGS), Artifacts=blocks(ARTIFACT), Vault=block(VAULT), Consul=block(CONSUL),
    Templates=blocks(TEMPLATE), DispatchPayload=block(Shape("dispatch_payload", File=TEXT)),
    VolumeMounts=blocks(VOLUME_MOUNT), CSIPluginConfig=block(CSI_PLUGIN), Leader=FLAG, ShutdownDelay=DURATION,
    KillSignal=TEXT, Kind=TEXT, ScalingPolicies=blocks(TASK_SCALING), Secrets=blocks(SECRET),
    Identity=block(IDENTITY, None), Identities=blocks(IDENTITY), Actions=blocks(ACTION),
    Schedule=block(SCHEDULE),
)
GROUP = Shape(
    "group", "Name", Name=MAYBE_TEXT, Count=MAYBE_INTEGER, Constraints=blocks(CONSTRAINT),
    Affinities=blocks(AFFINITY), Tasks=blocks(TASK), Spreads=blocks(SPREAD), Volumes=named_blocks(VOLUME),
    RestartPolicy=block(RESTART), Disconnect=block(DISCONNECT), ReschedulePolicy=block(RESCHEDULE),
    EphemeralDisk=block(EPHEMERAL_DISK), Update=block(UPDATE), Migrate=block(MIGRATE),
    Networks=blocks(NETWORK), Meta=TEXT_MAP, Services=blocks(SERVICE), ShutdownDelay=MAYBE_DURATION,
    StopAfterClientDisconnect=MAYBE_DURATION, MaxClientDisconnect=MAYBE_DURATION, Scaling=block(SCALING),
    Consul=block(CONSUL), PreventRescheduleOnLost=MAYBE_FLAG, CountPer=TEXT,
)

REGION = Shape(
    "region", "Name", Name=TEXT, Count=MAYBE_INTEGER, Datacenters=TEXTS, NodePool=TEXT, Meta=TEXT_MAP,
)
MULTIREGION = Shape(
    "multiregion", Strategy=block(Shape("strategy", MaxParallel=MAYBE_INTEGER, OnFailure=MAYBE_TEXT)),
    Regions=blocks(REGION),
)
PERIODIC = Shape(
    "periodic", Enabled=MAYBE_FLAG, Spec=MAYBE_TEXT("cron"), Specs=TEXTS("crons"), SpecType=MAYBE_TEXT(None),
    ProhibitOverlap=MAYBE_FLAG, TimeZone=MAYBE_TEXT, Offline=FLAG,
)
PARAMETERIZED = Shape("parameterized", Payload=TEXT, MetaRequired=TEXTS, MetaOptional=TEXTS)
UI = Shape("ui", Description=TEXT, Links=blocks(Shape("link", Label=TEXT, URL=TEXT)))
JOB = Shape(
    "job", Region=MAYBE_TEXT, Namespace=MAYBE_TEXT, ID=MAYBE_TEXT, Name=MAYBE_TEXT, Type=MAYBE_TEXT,
    Priority=MAYBE_INTEGER, AllAtOnce=MAYBE_FLAG, Datacenters=TEXTS, NodePool=MAYBE_TEXT,
    Constraints=blocks(CONSTRAINT), Affinities=blocks(AFFINITY), TaskGroups=blocks(GROUP),
    Update=block(UPDATE), Multiregion=block(MULTIREGION), Spreads=blocks(SPREAD), Periodic=block(PERIODIC),
    ParameterizedJob=block(PARAMETERIZED), Reschedule=block(RESCHEDULE), Migrate=block(MIGRATE),
    Meta=TEXT_MAP, UI=block(UI), Stop=SERVER_SET, ParentID=SERVER_SET, Dispatched=FLAG(None),
    DispatchIdempotencyToken=SERVER_SET, Payload=MAYBE_TEXT(None), ConsulNamespace=MAYBE_TEXT(None),
    VaultNamespace=MAYBE_TEXT(None), NomadTokenID=SERVER_SET, Status=SERVER_SET, StatusDescription=SERVER_SET,
    Stable=SERVER_SET, Version=SERVER_SET, SubmitTime=SERVER_SET, CreateIndex=SERVER_SET,
    ModifyIndex=SERVER_SET, JobModifyIndex=SERVER_SET, VersionTag=SERVER_SET,
)
# fmt: on
