<!-- A dog of 7 kg. It stands with all joints at 0, and each control is a joint's target angle. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="4" ls_iterations="8"/>

  <default>
    <joint axis="0 1 0" range="-1 1" damping="0.6" armature="0.01"/>
    <position kp="25" ctrlrange="-0.8 0.8" forcerange="-12 12"/>
    <geom type="capsule" contype="0" conaffinity="0"/>
    <site group="3"/>
    <default class="thigh">
      <geom fromto="0 0 0 -0.1 0 -0.12" size="0.022" mass="0.5" rgba="0.93 0.53 0.19 1"/>
    </default>
    <default class="shin">
      <geom fromto="0 0 0 0.1 0 -0.12" size="0.014" mass="0.2" rgba="0.6 0.62 0.65 1"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0.1 0 -0.12" size="0.02" mass="0.05" contype="1" priority="1"
            rgba="0.15 0.16 0.2 1"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="torso" pos="0 0 0.262">
      <freejoint/>
      <geom type="box" size="0.2 0.075 0.04" mass="3.7" rgba="0.23 0.47 0.78 1"/>
      <geom type="box" pos="0.23 0 0.05" size="0.05 0.04 0.03" mass="0.3" rgba="0.23 0.47 0.78 1"/>
      <site name="imu"/>
      <body name="front_left_thigh" pos="0.17 0.1 0">
        <joint name="front_left_roll" axis="1 0 0"/>
        <joint name="front_left_hip"/>
        <geom class="thigh"/>
        <body name="front_left_shin" pos="-0.1 0 -0.12">
          <joint name="front_left_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
          <site name="front_left_foot" pos="0.1 0 -0.12"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.17 -0.1 0">
        <joint name="front_right_roll" axis="1 0 0"/>
        <joint name="front_right_hip"/>
        <geom class="thigh"/>
        <body name="front_right_shin" pos="-0.1 0 -0.12">
          <joint name="front_right_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
          <site name="front_right_foot" pos="0.1 0 -0.12"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.17 0.1 0">
        <joint name="rear_left_roll" axis="1 0 0"/>
        <joint name="rear_left_hip"/>
        <geom class="thigh"/>
        <body name="rear_left_shin" pos="-0.1 0 -0.12">
          <joint name="rear_left_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
          <site name="rear_left_foot" pos="0.1 0 -0.12"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.17 -0.1 0">
        <joint name="rear_right_roll" axis="1 0 0"/>
        <joint name="rear_right_hip"/>
        <geom class="thigh"/>
        <body name="rear_right_shin" pos="-0.1 0 -0.12">
          <joint name="rear_right_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
          <site name="rear_right_foot" pos="0.1 0 -0.12"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_roll" joint="front_left_roll" ctrlrange="-0.4 0.4"/>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_roll" joint="front_right_roll" ctrlrange="-0.4 0.4"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_roll" joint="rear_left_roll" ctrlrange="-0.4 0.4"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_roll" joint="rear_right_roll" ctrlrange="-0.4 0.4"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>

  <sensor>
    <gyro name="gyro" site="imu"/>
    <velocimeter name="velocity" site="imu"/>
    <framezaxis name="up" objtype="xbody" objname="world" reftype="site" refname="imu"/>
  </sensor>
</mujoco>
