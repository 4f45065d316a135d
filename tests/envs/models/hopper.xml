<mujoco>
  <compiler meshdir="parts"/>
  <option timestep="0.005"/>
  <asset>
    <mesh name="wedge" file="wedge.obj" scale="0.1 0.1 0.1"/>
  </asset>
  <worldbody>
    <geom type="plane" size="0 0 1" contype="0"/>
    <body name="target" mocap="true" pos="1 0 0.5">
      <geom size="0.02" contype="0" conaffinity="0"/>
    </body>
    <body name="torso" pos="0 0 0.45">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <joint name="pitch" axis="0 1 0" damping="0.5"/>
      <geom type="mesh" mesh="wedge" mass="2" contype="0" conaffinity="0"/>
      <site name="imu" pos="0.05 0 0"/>
      <include file="parts/leg.xml"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="hip" joint="hip" gear="3" ctrlrange="-1 2"/>
    <general name="knee" joint="knee" dyntype="filter" dynprm="0.02" gainprm="2"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <jointpos name="bend" joint="knee"/>
    <accelerometer name="push" site="imu"/>
  </sensor>
  <keyframe>
    <key name="crouch" qpos="0 -0.02 0 0.3 -0.6" qvel="0.2 0 0 0 0" act="0.1"/>
  </keyframe>
</mujoco>
