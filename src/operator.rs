//! Wires the parts together and runs them until a signal arrives.

pub mod hooks;
mod options;

use std::{net::SocketAddr, sync::Arc};

use hooks::Caches;
pub use options::Options;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinError, JoinSet},
};
use tokio_util::context::TokioContext;
use tracing::{Instrument, info_span};

use crate::{
    api::Module,
    apply::delete::operator::Operator,
    controllers::{cluster_version, subnets, subnets::cce::cloud::Cloud},
    integrations::{cnpg, karmada, rancher},
    k8s::{
        client::{Client, Timeouts},
        controller::Controller,
        events::Events,
        leader_election,
        leader_election::Elector,
        leadership::{Leadership, Role},
    },
    telemetry::{metrics::Metrics, probes, probes::Readiness},
    util::{drain::Drain, memory, task::spare_runtime},
    webhook,
    webhook::{
        certs, certs::Certificates, configuration::Target, endpoint::Endpoint, registration::Registration,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the client")]
    Client(#[from] kube::Error),
    #[error("{0}")]
    Settings(String),
    #[error("cannot set up metrics")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot listen on {1}, as {0} asks")]
    Listen(&'static str, SocketAddr, #[source] std::io::Error),
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
    #[error("cannot start a thread")]
    Thread(#[source] std::io::Error),
    #[error("a task crashed")]
    Crashed(#[source] JoinError),
}

/// What every part is started with.
struct Parts {
    metrics: Arc<Metrics>,
    readiness: Arc<Readiness>,
    drain: Drain,
    /// These end only by crashing.
    controllers: JoinSet<JoinError>,
    services: JoinSet<()>,
}

/// `config` is `None` for a copy that serves only the plugin.
pub async fn run(config: Option<kube::Config>, options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let (metrics_addr, shutdown_delay) = (options.metrics_addr, options.shutdown_delay);
    let (listener, identity) = listen("--metrics-addr", metrics_addr)
        .await
        .map(|(listener, bound)| (listener, leader_election::identity(bound)))?;
    let (metrics, readiness, drain) =
        (Arc::new(Metrics::new()?), Arc::new(Readiness::default()), Drain::default());
    let mut parts =
        Parts { metrics, readiness, drain, controllers: JoinSet::new(), services: JoinSet::new() };

    if config.is_none() && !options.plugin.is_wanted() {
        return Err(Error::Settings("--plugin-only needs --plugin-socket or --plugin-addr".into()));
    } else if config.is_some() && options.plugin.is_wanted() && !options.enable.contains(&Module::Cnpg) {
        return Err(Error::Settings("--plugin-socket and --plugin-addr need cnpg in --enable".into()));
    }
    cnpg::server::start(options.plugin.clone(), parts.metrics.clone(), &parts.drain, &mut parts.services)
        .await
        .map_err(Error::Settings)?;
    // The Lease's connections and timers must not wait for threads that thousands of writes keep busy.
    let lease_runtime = spare_runtime().map_err(Error::Thread)?;
    let mut elector = match config {
        Some(config) => Some(parts.start(config, options, identity, &lease_runtime).await?),
        None => None,
    };
    let election = elector.as_mut().map(|elector| {
        let election = elector.run(parts.readiness.part("reading the Lease"));
        TokioContext::new(election, lease_runtime).instrument(info_span!("lease"))
    });
    // This thread is no worker, so nothing else tidies up after the start.
    memory::release_unused();
    let mut probes = tokio::spawn(probes::serve(listener, parts.metrics.clone(), parts.readiness.clone()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(()) = futures::future::OptionFuture::from(election) => {}
        Some(Ok(crash) | Err(crash)) = parts.controllers.join_next() => return Err(Error::Crashed(crash)),
        Some(Err(crash)) = parts.services.join_next() => return Err(Error::Crashed(crash)),
        Ok(Err(error)) = &mut probes => return Err(Error::Listen("--metrics-addr", metrics_addr, error)),
    }
    // Every step is stored before it is taken, so the leader needs no more than to let go.
    parts.readiness.part("stopping");
    tokio::join!(
        parts.drain.run(shutdown_delay),
        futures::future::OptionFuture::from(elector.map(Elector::resign))
    );
    tracing::info!("stopped");
    Ok(())
}

async fn listen(flag: &'static str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(address)
        .await
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)));
    bound.map_err(|error| Error::Listen(flag, address, error))
}

impl Parts {
    /// Starts everything that needs the cluster. None of it writes until the elector has won.
    async fn start(
        &mut self,
        config: kube::Config,
        options: Options,
        identity: String,
        lease_runtime: &tokio::runtime::Handle,
    ) -> Result<Elector, Error> {
        let Options { enable: modules, namespace, metrics_addr, webhook_addr, lease_duration, .. } = options;
        let Self { metrics, readiness, drain, controllers, services } = self;
        let (listener, _) = listen("--webhook-addr", webhook_addr).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, metrics = %metrics_addr, webhook = %webhook_addr, ?modules, "starting");

        let leadership = Arc::new(Leadership::default());
        let unfenced = Client::new(config, options.timeouts, metrics)?;
        let probed = unfenced.clone();
        readiness.consult(move || probed.trouble());
        let request_timeout = Elector::request_timeout(lease_duration);
        let lease_client = {
            let _entered = lease_runtime.enter();
            unfenced.apart(Timeouts { request_timeout, ..options.timeouts })
        };
        let client = unfenced.fenced(&leadership);
        let (events, send_events) = Events::new(client.clone());
        services.spawn(send_events);
        services.spawn(report_role(leadership.clone(), metrics.clone()));

        let releases = Arc::new(cluster_version::Context::new(
            options.releases,
            Operator::this_process(namespace.clone()),
            client.clone(),
        ));
        if modules.contains(&Module::Releases) {
            let listed = readiness.part("listing ClusterVersions");
            controllers.spawn(cluster_version::controller::run(
                releases.clone(),
                options.channels,
                events.clone(),
                metrics.clone(),
                leadership.clone(),
                listed,
            ));
        }
        let subnets = Arc::new(subnets::Shared::new(options.subnets, namespace.clone()));
        if modules.contains(&Module::Subnets) {
            let cloud = subnets
                .settings
                .cni
                .discovers_subnets()
                .then(|| Cloud::new(options.cloud))
                .transpose()
                .map_err(Error::Settings)?
                .flatten();
            let context = subnets::controller::Context {
                shared: subnets.clone(),
                client: client.clone(),
                events: events.clone(),
                metrics: metrics.clone(),
                cloud,
                proven: Default::default(),
                deletion_delays: Default::default(),
            };
            let listed = readiness.part("listing Subnets and pods");
            subnets::controller::start(context, &leadership, listed, services);
        }
        let controller = || Controller::new(&leadership, &metrics.admission_reconciles);
        let rancher = Arc::new(rancher::Shared::default());
        if modules.contains(&Module::Rancher) {
            let listed = readiness.part("listing Rancher's objects");
            rancher::controller::start(rancher.clone(), client.clone(), controller(), listed, services);
        }
        let cnpg = Arc::new(cnpg::Shared::default());
        if modules.contains(&Module::Cnpg) {
            let listed = readiness.part("listing PostgresSidecars and CloudNativePG's Clusters");
            cnpg::controller::start(cnpg.clone(), client.clone(), events, controller(), listed, services);
        }

        let certificates = Arc::new(Certificates::default());
        let target = options
            .webhook_url
            .map_or(Target::Service(namespace.clone(), options.webhook_service_port), Target::Url);
        let certified = readiness.part("getting the webhook's certificate");
        if let Some(folder) = options.tls_dir {
            let follow = certs::files::follow(folder, target.host(), certificates.clone(), certified);
            services.spawn(follow.instrument(info_span!("certificates")));
        } else {
            let rotation = certs::secret::Rotation {
                client: client.clone(),
                leadership: leadership.clone(),
                readiness: certified,
                namespace: namespace.clone(),
                policy: certs::secret::Policy { host: target.host(), lifetime: options.certificate_lifetime },
                certificates: certificates.clone(),
            };
            rotation.start(controller(), services);
        }
        let caches = Caches {
            subnets,
            holder_of: Arc::new(move |id, _| releases.holder_of(id)),
            rancher,
            cnpg,
            karmada: options.karmada,
            new_policy_id: karmada::random_id,
        };
        let hooks = caches.hooks(&modules);
        // An access review is a POST, which a standby must be able to make too.
        let endpoint = Endpoint::new(hooks.clone(), unfenced, metrics.clone());
        services.spawn(webhook::server::serve(listener, certificates.clone(), endpoint, drain.clone()));
        let traces = modules.contains(&Module::Releases).then_some(cluster_version::INVENTORY_LABEL);
        let registration = Registration {
            client,
            leadership: leadership.clone(),
            readiness: readiness.part("registering the webhooks"),
            hooks,
            namespace: namespace.clone(),
            target,
            owner: options.webhook_owner,
            certificates,
        };
        registration.start(controller(), services);

        Ok(Elector::new(lease_client, namespace, leadership, identity, lease_duration, traces))
    }
}

async fn report_role(leadership: Arc<Leadership>, metrics: Arc<Metrics>) {
    let mut role = leadership.subscribe();
    loop {
        metrics.leader.set((*role.borrow_and_update() == Role::Leader).into());
        if role.changed().await.is_err() {
            return;
        }
    }
}
