//! A real broker, started by the `broker` script. It stops when this process ends.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/broker");
pub const LONG: Duration = Duration::from_secs(90);

pub struct Cluster {
    pub address: String,
    script: Mutex<Child>,
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap().port())
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

impl Cluster {
    pub fn start() -> Self {
        let ports = free_ports::<2>();
        let mut script = Command::new("bash");
        script.arg(SCRIPT).args(ports.map(|port| port.to_string()));
        let script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let cluster =
            Self { address: format!("127.0.0.1:{}", ports[0]), script: Mutex::new(script) };
        cluster.after(|_| ());
        cluster
    }

    /// Does something to the script, and waits until the broker listens.
    pub fn after(&self, action: impl FnOnce(&mut dyn Write)) {
        let (mut script, mut line) = (self.script.lock().unwrap(), String::new());
        action(script.stdin.as_mut().unwrap());
        BufReader::new(script.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("listening"), "Kafka did not start: it needs Java 17 and Maven");
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.address).clone()
    }

    pub fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        let options = AdminOptions::new().request_timeout(Some(LONG)).operation_timeout(Some(LONG));
        (self.config().create().unwrap(), options)
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        let (admin, options) = self.admin();
        block_on(admin.create_topics([&topic], &options)).unwrap().remove(0).unwrap();
    }
}
