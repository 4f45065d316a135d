<mujoco>
  <body name="thigh">
    <joint name="hip" axis="0 1 0" damping="0.2" armature="0.01" range="-60 60"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.03" contype="0" conaffinity="0"/>
    <body name="shin" pos="0 0 -0.2">
      <joint name="knee" axis="0 1 0" damping="0.2" armature="0.01"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.02" contype="0" conaffinity="0"/>
      <geom name="foot" pos="0 0 -0.2" size="0.05" conaffinity="0"/>
      <site name="toe" pos="0.05 0 -0.2"/>
    </body>
  </body>
</mujoco>
