<?xml version="1.0" encoding="UTF-8"?>
<!-- Only fetches Flume's file channel for the benchmark. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>file-channel</groupId>
  <artifactId>flume-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.flume.flume-ng-channels</groupId>
      <artifactId>flume-file-channel</artifactId>
      <version>1.11.0</version>
    </dependency>
  </dependencies>
</project>
