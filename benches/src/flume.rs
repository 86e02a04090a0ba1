//! Apache Flume's file channel, which runs in a JVM of its own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::measure::Sample;
use crate::throughput::{Kind, Workload};

pub const NAME: &str = "flume";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn run(dir: &Path, workload: Workload, run_time: Duration) -> Result<Sample> {
    let consumers = if workload.kind == Kind::PutAndTake { workload.threads } else { 0 };
    let numbers = [
        workload.threads,
        consumers,
        workload.batch,
        workload.body_len,
        run_time.as_millis() as usize,
    ];
    let mut java = Command::new("java");
    java.args(["-cp", &classpath()?, &format!("{ROOT}/flume/FlumePeer.java")]);
    let output = output_of(java.arg(dir).args(numbers.map(|number| number.to_string())))?;
    let last_line = output.lines().last().unwrap_or_default();
    match last_line.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>().as_deref() {
        Ok(&[rate, p50_us, p99_us]) => Ok(Sample { rate, p50_us, p99_us }),
        _ => bail!("Flume's driver printed {output:?}"),
    }
}

fn classpath() -> Result<String> {
    let saved = format!("{ROOT}/target/flume-classpath");
    if !Path::new(&saved).exists() {
        let (pom, output) = (format!("{ROOT}/flume/pom.xml"), format!("-Dmdep.outputFile={saved}"));
        output_of(Command::new("mvn").args([
            "-q",
            "-B",
            "-f",
            &pom,
            "dependency:build-classpath",
            &output,
        ]))?;
    }
    Ok(std::fs::read_to_string(saved)?)
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output();
    let output =
        output.with_context(|| format!("install {program}, or leave flume out with --peers"))?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{program} failed: {stdout}{stderr}");
    Ok(stdout.into_owned())
}
