//! The Kafka sink, source and channel against a real broker: `cargo test --features kafka`.

mod channel;
mod cluster;
mod sink;
mod source;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "shared with the command line's tests, which use the rest")]
mod support;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, RwLock, RwLockReadGuard};

use file_channel::kafka::Topic;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use cluster::{Cluster, LONG, SCRIPT};

/// The test that restarts the broker has it to itself.
static CLUSTER: LazyLock<RwLock<Cluster>> = LazyLock::new(|| RwLock::new(Cluster::start()));

fn cluster() -> RwLockReadGuard<'static, Cluster> {
    CLUSTER.read().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Cluster {
    fn topic(&self, name: &str) -> Topic {
        Topic::new(&self.address, name).timeout(LONG)
    }

    /// The words of a `kafka` command on the channel `ch`.
    fn command(&self, direction: &str, topic: &str, options: &str) -> String {
        let words = format!(
            "kafka {direction} ch --brokers {} --topic {topic} --timeout 90s {options}",
            self.address
        );
        words.trim().to_owned()
    }

    /// Sends the lines as one transaction.
    fn produce(&self, topic: &str, lines: &str, commit: bool) {
        let producer: BaseProducer = self.config().set("transactional.id", topic).create().unwrap();
        producer.init_transactions(LONG).and_then(|()| producer.begin_transaction()).unwrap();
        for line in lines.lines() {
            producer
                .send(BaseRecord::to(topic).key(line).payload(line))
                .map_err(|(error, _)| error)
                .unwrap();
        }
        producer.flush(LONG).unwrap();
        if commit { producer.commit_transaction(LONG) } else { producer.abort_transaction(LONG) }
            .unwrap();
        // The broker writes its markers after it has answered. A successor has to wait for them.
        let successor: BaseProducer =
            self.config().set("transactional.id", topic).create().unwrap();
        successor.init_transactions(LONG).unwrap();
    }

    /// What Kafka's own Java consumer prints for partition 0. It reads up to a record that is added
    /// for the purpose, so that the result depends on no time-out.
    fn console_consumer(&self, topic: &str, isolation: &str, options: &[&str]) -> String {
        const END: &str = "end of reading ";
        let end = format!("{END}{}", fastrand::u64(..));
        self.produce(topic, &end, true);
        let mut consumer = Command::new("bash");
        consumer.args([SCRIPT, "consume", "--bootstrap-server", &self.address, "--topic", topic]);
        consumer.args(["--partition", "0", "--offset", "earliest", "--timeout-ms", "90000"]);
        consumer.args(["--isolation-level", isolation]).args(options);
        let mut consumer = consumer.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut text, mut reached_end) = (String::new(), false);
        for line in BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap) {
            reached_end = line.ends_with(&end);
            if reached_end {
                break;
            }
            if !line.contains(END) && !line.contains(" ERROR ") {
                text += &(line + "\n");
            }
        }
        consumer.kill().and_then(|()| consumer.wait()).unwrap();
        assert!(reached_end, "the console consumer stopped early, after {} bytes", text.len());
        text
    }

    fn committed(&self, topic: &str) -> String {
        self.console_consumer(topic, "read_committed", &[])
    }
}
