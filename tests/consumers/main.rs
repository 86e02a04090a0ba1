//! Readers, deliveries and age, on a simulated disk and with a simulated clock.

mod age;
mod asynchronous;
mod dead_letters;
mod deliveries;
mod races;
mod readers;
mod space;
mod stages;
mod support;
mod versions;
